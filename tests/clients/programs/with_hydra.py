import os
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig


@hydra.main(version_base=None)
def square(config):
    seen = (os.environ.get("SLURM_ARRAY_TASK_ID", ""), os.environ["SLURM_CPUS_PER_TASK"])
    result = Path(HydraConfig.get().runtime.output_dir, "result")
    result.write_text(f"{int(config.n) ** 2} {' '.join(seen)}\n")


if __name__ == "__main__":
    square()
