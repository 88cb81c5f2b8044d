"""A Harbor environment over bubblewrap, for tests on a machine without containers. It ignores the task's Dockerfile."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from harbor.agents.terminus_2 import Terminus2
from harbor.environments.base import BaseEnvironment, ExecResult

FOLDERS = ("app", "logs", "tests", "solution", "tmp", "root", "installed-agent")


class Deaf(Terminus2):
    """Stands for an agent whose container cannot reach the model."""

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        pass


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp())
        for name in (*FOLDERS, "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / name).mkdir()

    async def stop(self, delete):
        await self.exec("tmux kill-server")
        shutil.rmtree(self.root)

    def inside(self, path):
        return self.root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self.inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self.inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self.inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self.inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        words = ["bwrap", "--unshare-net", "--dev", "/dev", "--proc", "/proc", "--chdir", cwd or "/app"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd"):
            words += ["--ro-bind-try", path, path]
        for name in FOLDERS:
            words += ["--bind", self.root / name, f"/{name}"]
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/root", **(env or {})}
        with tempfile.TemporaryFile() as output:
            child = await asyncio.create_subprocess_exec(
                *words, "bash", "-c", command, env=variables, stdout=output, stderr=output
            )
            await asyncio.wait_for(child.wait(), timeout_sec)
            output.seek(0)
            return ExecResult(stdout=output.read().decode(errors="replace"), stderr="", return_code=child.returncode)
