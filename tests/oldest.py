"""Install this checkout, with every extra, and with each library at its bound in setup.cfg.

A bound that no release has, or that another library rules out, fails the installation.
"""

import configparser
import subprocess
import sys

setup = configparser.ConfigParser()
setup.read("setup.cfg")
extras = setup["options.extras_require"]
needed = " ".join([setup["options"]["install_requires"], *extras.values()]).split()
if unbounded := [each for each in needed if ">=" not in each]:
    sys.exit(f"setup.cfg gives no lower bound for {', '.join(unbounded)}")
pins = [each.replace(">=", "==") for each in needed]
project = f".[{','.join(extras)}]"
subprocess.run(
    [sys.executable, "-m", "pip", "install", "-q", project, *pins, *sys.argv[1:]], check=True
)
