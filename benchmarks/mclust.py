"""R's mclust as a peer. It needs Rscript and the package (Debian: r-cran-mclust)."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def run_r_program(program: str, points: np.ndarray) -> list[list[str]]:
    """Run `program` with the matrix `x` set to `points`, and return the fields of each line that it prints."""
    if not shutil.which("Rscript"):
        sys.exit("this benchmark needs R and its package mclust (Debian: r-cran-mclust)")
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "x.txt"), points)
        preamble = (
            'suppressMessages(library(mclust)); options(digits=12); set.seed(1); x <- as.matrix(read.table("x.txt"))'
        )
        process = subprocess.run(
            ["Rscript", "-e", preamble, "-e", program], cwd=directory, stdout=subprocess.PIPE, text=True, check=True
        )
    return [line.split() for line in process.stdout.splitlines()]
