"""Hydra: a sweep of three values through its submitit launcher. Usage: PARTITION"""
import subprocess
import sys
from pathlib import Path

Path("app.py").write_text('''
import os, pathlib, hydra

@hydra.main(version_base=None, config_path=None)
def main(config):
    pathlib.Path(config.folder, f"rate-{config.rate}").write_text(os.environ["SLURM_JOB_ID"])

if __name__ == "__main__":
    main()
''')
subprocess.run([sys.executable, "app.py", "--multirun", "hydra/launcher=submitit_slurm", "+rate=1,2,3",
                f"+folder={Path.cwd()}", f"hydra.launcher.partition={sys.argv[1]}", "hydra.launcher.timeout_min=5"],
               check=True, timeout=120)
assert len({Path(f"rate-{rate}").read_text() for rate in (1, 2, 3)}) == 3
print("ok")
