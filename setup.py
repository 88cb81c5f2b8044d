"""Reads the dependencies from settings.ini, and ships data/ inside the package."""

from configparser import ConfigParser

from setuptools import find_packages, setup

FOLDERS = ("configs", "templates", "data")
settings = ConfigParser()
settings.read("settings.ini", encoding="utf-8")

setup(
    install_requires=settings["requirements"]["install"].split(),
    extras_require={name: value.split() for name, value in settings["extras"].items()},
    packages=[*find_packages(include=["agenteval*"]), *(f"agenteval.{name}" for name in FOLDERS)],
    package_dir={"agenteval": "agenteval", "agenteval.data": "data"},
    package_data={"agenteval": ["py.typed"], **{f"agenteval.{name}": ["**/*"] for name in FOLDERS}},
    include_package_data=False,
)
