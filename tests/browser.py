"""JupyterLab on loopback, and a real Chromium that may talk to nothing else."""

import io
import json
import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager

import nbformat
from helpers import program, until
from PIL import Image
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextmanager
def chromium(**options):
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield browser.new_page(viewport={"width": 1280, "height": 1100}, **options)
        browser.close()


def clipped(locator):
    """The texts of the visible elements that reach past the right edge of this one."""
    return locator.evaluate(
        """root => [...root.querySelectorAll("*")]
          .filter(one => one.checkVisibility())
          .filter(one => one.getBoundingClientRect().right > root.getBoundingClientRect().right + 1)
          .map(one => one.textContent.slice(0, 40))"""
    )


def contrast(locator):
    """From an element's pixels: whether its background is light, and the highest contrast ratio on that background."""
    shades = Image.open(io.BytesIO(locator.screenshot())).convert("L").getcolors()
    background = max(shades)[1]
    lightness = {shade: (shade / 255) ** 2.2 + 0.05 for _, shade in shades}
    ratios = [one / lightness[background] for one in lightness.values()]
    return background > 127, max(max(ratios), 1 / min(ratios))


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def jupyterlab(folder):
    """Gives a function that opens some code as a notebook in a page, and runs it."""
    state, token = folder / ".jupyter", secrets.token_hex(8)
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    flags = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --LabApp.expose_app_in_browser=True"
    offline = "--LabApp.news_url=None --LabApp.extension_manager=readonly"
    offline += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *flags.split(), *offline.split()],
        cwd=folder,
        env=os.environ | dict.fromkeys(places, str(state)) | {"JUPYTER_TOKEN": token},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def run(page, name, code):
        kernel = {"kernelspec": {"name": "python3", "display_name": "python3"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel), folder / name
        )
        info = until(lambda: [path.read_text() for path in state.glob("jpserver-*.json") if path.stat().st_size])
        until(lambda: listening(json.loads(info[0])["port"]))  # The file is written before the server listens.
        page.goto(f"{json.loads(info[0])['url']}doc/tree/{name}?token={token}")
        idle = "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        page.wait_for_function(idle, timeout=120_000)
        page.evaluate("jupyterapp.shell.collapseLeft(); jupyterapp.commands.execute('notebook:run-all-cells')")

    try:
        yield run
    finally:
        server.terminate()
        server.wait()
