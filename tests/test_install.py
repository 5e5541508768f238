"""bgmix as users install it: outside the checkout, with nothing but what the package carries."""

import ast
import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from harness import read_video, write_video
from scenes import generate_walker_frames

import bgmix

CHECKOUT = Path(__file__).parents[1]


def run_command(*arguments, **options):
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_pip(*arguments):
    run_command(sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-build-isolation", "--no-index")


def read_package_files(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that the test sees uncommitted work and leaves nothing in the checkout."""
    directory = tmp_path_factory.mktemp("source")
    shutil.copytree(CHECKOUT / "bgmix", directory / "bgmix", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, directory)
    return directory


def install_from_wheel(source, site, _):
    run_pip("wheel", source, "--wheel-dir", site.parent)
    run_pip("install", next(site.parent.glob("bgmix-*-py3-none-any.whl")), "--target", site, "--no-compile")


def install_from_git(source, site, program):
    git = program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Everything"]):
        run_command(*git, *arguments)
    run_pip("install", f"git+{source.as_uri()}", "--target", site, "--no-compile")


def make_read_only(site):
    """Root may write anywhere, so a file also stands wherever a cache directory would be created."""
    for directory in [path for path in (site / "bgmix", *(site / "bgmix").rglob("*")) if path.is_dir()]:
        (directory / "__pycache__").touch()
        directory.chmod(0o555)


@pytest.mark.parametrize(("install", "has_home"), [(install_from_wheel, True), (install_from_git, False)])
def test_installed_copy_runs_from_a_read_only_directory(install, has_home, source, tmp_path, program):
    site, home, working_directory = (tmp_path / name for name in ("site", "home", "work"))
    install(source, site, program)
    assert read_package_files(site / "bgmix") == read_package_files(CHECKOUT / "bgmix")
    make_read_only(site)
    home.mkdir() if has_home else home.touch()
    working_directory.mkdir()
    write_video(working_directory / "hall.mp4", generate_walker_frames(50, start=20))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    options = {"cwd": working_directory, "env": environment | {"PYTHONPATH": str(site), "HOME": str(home)}}
    assert str(site) in run_command(sys.executable, "-c", "import bgmix; print(bgmix.__file__)", **options).stdout

    command = sys.executable, site / "bin" / "bgmix", "run", "hall.mp4", "--method", "classic", "--json", "--overwrite"
    first = run_command(*command, **options)
    assert "compiling" in first.stderr and json.loads(first.stdout)["frames"] == 50
    masks, _ = read_video(working_directory / "hall-masks.mkv")
    assert len(masks) == 50 and masks[-1][50:70, 44:56].all()
    if has_home:
        assert "compiling" not in run_command(*command, **options).stderr


TYPED_SCRIPT = """
import bgmix

for result in bgmix.watch("hall.mp4", scale=0.5, train="all"):
    reveal_type(result.blobs[0].box)
    reveal_type(result.tracks[0].id)
bgmix.watch("hall.mp4", scale="half")
bgmix.wacth
"""


def test_type_checker_sees_the_types_of_an_installed_wheel(source, tmp_path):
    """Only the package's own modules are visible, which spares mypy half a minute of reading its dependencies."""
    mypy_api = pytest.importorskip("mypy.api")
    environment = tmp_path / "environment"
    venv.create(environment)
    install_from_wheel(source, tmp_path / "site", None)
    site_packages = sysconfig.get_path("purelib", vars={"base": environment})
    shutil.move(tmp_path / "site" / "bgmix", site_packages)
    options = ["--python-executable", str(environment / "bin" / "python"), "--config-file=", "--cache-dir", os.devnull]
    with contextlib.chdir(tmp_path):
        report = mypy_api.run([*options, "-c", TYPED_SCRIPT])[0].splitlines()
    assert "Box" in report[0] and "int" in report[1]
    assert '"scale"' in report[2] and '"wacth"' in report[3]
    assert report[4].startswith("Found 2 errors")


def test_every_export_resolves_and_is_declared_to_type_checkers():
    tree = ast.parse(Path(bgmix.__file__).read_text())
    imports = {alias.name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert imports >= set(bgmix.__all__)
    assert [getattr(bgmix, name).__name__ for name in dir(bgmix)] == sorted(bgmix.__all__)
