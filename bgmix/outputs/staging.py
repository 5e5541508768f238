"""The owner of a run's output files: it locks them, and replaces an old output only by a complete new one."""

import secrets
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from bgmix.errors import emit_warning
from bgmix.files import get_sidecar_path, lock_path, replace_file, sync_file, translate_os_errors
from bgmix.outputs.destinations import LOG_OPTIONS, Destination, check_destinations, remove_stale_files


class OutputFiles:
    """Decides where each output is written during the run.

    A new output is written in place, so that it is usable early and after a crash. One that replaces an old output is
    staged beside it until `commit`. With `discard_partial`, every output is staged, and removed unless committed.
    """

    def __init__(
        self, plan: Mapping[str, Destination], *, live: bool, overwrite: bool, discard_partial: bool = False
    ) -> None:
        self._plan = plan
        self._overwrite = overwrite
        self._discard_partial = discard_partial
        # These options add to what exists, or replace it atomically on their own.
        self._continued_options = {"model", "clips", *LOG_OPTIONS} if live else {"model"}
        self._staged: dict[str, Path] = {}
        self._unstaged_files: list[Path] = []
        self._original_paths: dict[Path, Path] = {}
        self.paths = {option: destination.path for option, destination in plan.items()}
        """By option, where each output is at present."""

    def open(self, locks: ExitStack) -> None:
        """Create directories, take locks that last until `locks` exits, and refuse outputs that exist."""
        for option, destination in self._plan.items():
            destination.prepare()
            is_shared = option == "clips" and option in self._continued_options  # cameras may share a directory
            if not (is_shared or destination.is_stream):
                locks.enter_context(lock_path(_get_lock_name(destination)))

        replaced = [item for option, item in self._plan.items() if option not in self._continued_options]
        check_destinations(replaced, [], self._overwrite)
        for destination in replaced:
            if self._discard_partial or destination.list_existing():
                self._stage(destination)
            elif destination.option not in LOG_OPTIONS:  # a log without rows is rightly empty
                self._unstaged_files.append(destination.path)

    def is_staged(self, option: str) -> bool:
        return option in self._staged

    def get_final_path(self, option: str) -> Path:
        return self._plan[option].path

    def hide_staged_paths(self, message: str) -> str:
        """Replace each staged path in an error message by the path that the user gave."""
        for staged_path, path in self._original_paths.items():
            message = message.replace(str(staged_path), str(path))
        return message

    def commit(self, incomplete_options: Collection[str] = ()) -> None:
        """Move the staged outputs to their destinations, except `incomplete_options`."""
        options = [option for option in self._staged if option not in incomplete_options]
        for option in options:  # all are on disk before the first old output is lost
            if self._staged[option].is_file():
                with translate_os_errors(self._plan[option].path):
                    sync_file(self._staged[option])
        for option in options:
            destination, staged_path = self._plan[option], self._staged.pop(option)
            with translate_os_errors(destination.path):
                if destination.pattern:
                    _merge_directory(staged_path, destination)
                elif staged_path.exists():
                    replace_file(staged_path, destination.path)
                else:
                    continue  # nothing was written, which `list_outputs` reports
            self.paths[option] = destination.path

    def list_outputs(self) -> dict[str, str]:
        """Return the final paths by option, and warn about each output for which nothing was written."""
        outputs = {}
        for option, path in self.paths.items():
            if path.exists():
                outputs[option] = str(path)
            elif (final_path := self.get_final_path(option)).exists():
                emit_warning(f"--{option}: there was nothing to write, so {final_path} is still from an earlier run")
            else:
                emit_warning(f"--{option}: nothing was written to {final_path}")
        return outputs

    def keep_partial(self) -> None:
        """Leave the outputs that were not committed beside the old ones, and report where they are."""
        for option, staged_path in self._staged.items():
            if staged_path.exists():
                emit_warning(f"{self._plan[option].path} is unchanged; the partial new output is {staged_path}")
        self._staged.clear()

    def discard(self) -> None:
        """Remove the staged outputs, and any video that a failed run left empty."""
        for option, staged_path in self._staged.items():
            _remove_path(staged_path)
            self.paths[option] = self._plan[option].path
        self._staged.clear()
        for path in self._unstaged_files:
            with suppress(OSError):
                if path.is_file() and not path.stat().st_size:
                    path.unlink()

    def _stage(self, destination: Destination) -> None:
        path = destination.path
        suffix = "" if destination.pattern else path.suffix
        if self._discard_partial:
            # A fixed name, so that the next run finds what a killed one left.
            staged_path = get_sidecar_path(_get_lock_name(destination), f".partial{suffix}")
            _remove_path(staged_path)
        elif destination.pattern:
            staged_path = path / f"partial-{secrets.token_hex(3)}"
        else:
            target = path.resolve() if path.is_symlink() else path  # a rename cannot cross file systems
            staged_path = target.with_name(f"{path.stem[:50]}.partial-{secrets.token_hex(3)}{suffix}")
        if destination.pattern:
            with translate_os_errors(path):
                staged_path.mkdir()
        self._staged[destination.option] = self.paths[destination.option] = staged_path
        self._original_paths[staged_path] = path


def _get_lock_name(destination: Destination) -> Path:
    """Runs may share a directory as long as the names of their files differ."""
    if destination.pattern is None:
        return destination.path
    return destination.path / (destination.pattern.partition(r"\d")[0].replace("\\", "") + "*")


def _merge_directory(staged_directory: Path, destination: Destination) -> None:
    stale_paths = set(destination.list_existing())
    for path in list(staged_directory.iterdir()):
        stale_paths.discard(path.replace(destination.path / path.name))
    staged_directory.rmdir()
    remove_stale_files(stale_paths)


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
