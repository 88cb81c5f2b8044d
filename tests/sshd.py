"""A real sshd on loopback, whose one account exists only for it, through nss_wrapper."""

import glob
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
from helpers import need, program, until

from agenteval.serving.probe import machine


@contextmanager
def sshd(folder, config=""):
    wrapper = glob.glob("/usr/lib/*/libnss_wrapper.so")
    need(wrapper, "needs libnss-wrapper")
    home, port, password = folder / "remote-home", machine()["port"], secrets.token_hex(12)
    home.mkdir(parents=True)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for name in ("host_key", "user_key"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    hashed = subprocess.check_output([program("openssl"), "passwd", "-6", "-stdin"], input=password, text=True).strip()
    accounts = (
        f"tester:{hashed}:{os.getuid()}:{os.getgid()}::{home}:/bin/bash\nsshd:*:65534:65534::/run/sshd:/bin/false\n"
    )
    (folder / "passwd").write_text(accounts)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        "UsePAM no\nStrictModes no\nPermitRootLogin yes\nPasswordAuthentication yes\nPidFile none\n"
        f"{config}\n"
    )
    users = {"LD_PRELOAD": wrapper[0], "NSS_WRAPPER_PASSWD": str(folder / "passwd"), "NSS_WRAPPER_GROUP": "/etc/group"}
    with (folder / "sshd.log").open("w") as log:
        server = psutil.Popen([program("sshd"), "-De", "-f", folder / "sshd_config"], env=users, stderr=log)
    try:
        until(lambda: "listening" in (folder / "sshd.log").read_text())
        fingerprint = subprocess.check_output(["ssh-keygen", "-lf", folder / "host_key.pub"], text=True).split()[1]
        key = folder / "user_key"
        yield SimpleNamespace(process=server, home=home, port=port, password=password, key=key, fingerprint=fingerprint)
    finally:
        server.terminate()
        server.wait()
