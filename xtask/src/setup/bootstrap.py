"""Installs micromamba in the given folder with rattler, the conda project's library on PyPI."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main() -> None:
    system = VirtualPackage.detect()
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=system)
    await install(records, sys.argv[1])


asyncio.run(main())
os._exit(0)  # rattler's threads can outlive the interpreter and crash it
