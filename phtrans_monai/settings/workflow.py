"""The one hook between a running MONAI workflow and our settings, and the way our own jobs start a workflow."""

import inspect
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
from monai.bundle import ConfigParser, ConfigWorkflow, create_workflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS
from monai.utils import ensure_tuple

from ..base.configs import Config, as_text, components, copied, differences, has_id, look_up, split_id, updated
from ..base.errors import UserError, print_user_errors_plainly, user_error_in
from ..base.files import read_json
from ..base.progress import say
from ..inference.runtime import choose_device
from ..models.migrations import migrate_config
from .flags import checked, help_text
from .request import Request, config_path

Result = TypeVar("Result")

BUNDLE_FOLDER = "$phtrans_monai.bundle_folder()"
TRACKING_IDS: Any = DEFAULT_MLFLOW_SETTINGS["configs"]  # `--tracking mlflow` adds these to a config.
OWN_FILES = ("train", "inference", "evaluate", "multi_gpu_train")


@dataclass
class Hook:
    """Reads the request out of a workflow, and writes the resolved settings back.

    Args:
        workflow: The workflow that MONAI is running.
        typed: The ids that the user named, in flags or in further config files.
        started: When the command began, for a time budget.
        is_quiet: Whether the model is only being loaded, so that there is no job to announce.
    """

    workflow: ConfigWorkflow
    typed: Sequence[str]
    started: float | None = None
    is_quiet: bool = False
    _found: Config = field(default_factory=dict)  # The config as it was before the last `apply`.
    _applied: Config = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """The bundle's own folder."""
        return self.workflow.config_root_path.resolve().parent

    def request(self, *names: str) -> Request:
        """Return the checked request of a job that runs the bundle's configs `names`, merged in order."""
        if _is_monai_command():
            print_user_errors_plainly()
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # `--tracking mlflow` must contact nobody else.
        # A host may change a value and initialise again. What we resolved before must not count as given then.
        self.workflow.parser.resolve_macro_and_relative_ids()
        changes = differences(self.workflow.parser.get(), self._applied)
        config = self._found = migrate_config(updated(self._found, changes))
        files = self._read(names)
        if config.keys() & {"help", "h"}:
            print(help_text(config))
            sys.exit(0)
        monais = "_meta_", self.workflow.run_id, self.workflow.final_id, *TRACKING_IDS
        known = self._read([name for name in OWN_FILES if self._file(name).exists()]) | files
        tidy = checked(config, known, also_used=monais)
        ids = [*filter(lambda key: has_id(tidy, key), self.typed), *differences(config, files)]
        request = Request(files, {key: look_up(tidy, key) for key in ids if has_id(tidy, key)}, tidy)
        return self._located(request)

    def apply(self, request: Request, arguments: Mapping[str, Config] | None = None) -> None:
        """Make the workflow run `request`, and tell the user what resolving has changed.

        Args:
            request: The resolved settings.
            arguments: State of this run for our components, as constructor arguments by the name of their class.
        """
        for note in request.notes:
            say(note)
        config = copied(request.config)
        for component in list(components(config)):
            package, _, name = str(component["_target_"]).partition(".")
            if package == "phtrans_monai":
                component |= (arguments or {}).get(name, {}) | component
        self.workflow.parser.set(config)
        self.workflow.parser.parse(reset=True)
        self._applied = copied(self.workflow.parser.get())

    def _file(self, name: str) -> Path:
        return self.workflow.config_root_path / f"{name}.json"

    def _read(self, names: Sequence[str]) -> Config:
        """Merge config files and expand their macros, as MONAI has done with the running config."""
        parser = ConfigParser({key: value for name in names for key, value in read_json(self._file(name)).items()})
        parser.resolve_macro_and_relative_ids()
        return migrate_config(parser.get())

    def _located(self, request: Request) -> Request:
        """Fill in what can be worked out only while the workflow is running."""
        values: Config = {key: as_text(str(self.folder)) for key in request.config if request[key] == BUNDLE_FOLDER}
        return request.changed(values | ({"device": choose_device()} if request["device"] == "auto" else {}))


def running_hook() -> Hook:
    """Find the workflow whose config is being evaluated. MONAI gives a config no way to learn it but its callers."""
    workflow, call = None, dict[str, Any]()
    frame = inspect.currentframe()
    while frame and workflow is None:
        workflow = candidate if isinstance(candidate := frame.f_locals.get("self"), ConfigWorkflow) else None
        frame = frame.f_back
    if workflow is None:
        raise UserError("This config is not being run by `monai.bundle run`. Set `bundle_root` to the bundle's folder.")
    while frame and not call:
        if frame.f_code is create_workflow.__code__:
            call = frame.f_locals
        frame = frame.f_back
    if not hasattr(workflow, "hook"):
        started = psutil.Process().create_time() if _is_monai_command() else None
        workflow.hook = Hook(workflow, _typed_ids(call.get("config_file"), call.get("_args", {})), started)
    return workflow.hook


def bundle_folder() -> str:
    """Return the running bundle's own folder, wherever the command is typed. It is the default `bundle_root`."""
    return str(running_hook().folder)


def evaluator_of(request: Request) -> Any:
    """Return a function that builds the value of any id of `request`, apart from the running workflow."""
    return ConfigParser(copied(request.config)).get_parsed_content


class Workflow(ConfigWorkflow):
    """A bundle's configs as our own commands run them, which know what the user gave.

    Args:
        bundle: The bundle's folder.
        names: The configs to merge, such as ["train", "evaluate"].
        overrides: Values by config id. None counts as not given.
        started: When the command began, if that was before now.
    """

    def __init__(self, bundle: str | Path, names: Sequence[str], overrides: Config, started: float | None = None):
        logging.getLogger("monai.bundle.workflows").setLevel(logging.WARNING)
        files = [str(config_path(bundle, name)) for name in names]
        given = {key: copied(value, _path_as_text) for key, value in overrides.items() if value is not None}
        try:
            super().__init__(files, **given)
        except (KeyError, IndexError, ValueError) as error:
            raise UserError(f"{files[0]} lacks a part that one of {', '.join(given)} names ({error}).") from error
        self.names = names
        self.hook = Hook(self, _typed_ids(None, given), started or time.time())

    def preview(self, function: Callable[[Request], Result]) -> Result:
        """Apply `function` to the checked request, and run nothing. Its ids can be evaluated only in here."""
        with plain_errors():
            return function(self.hook.request(*self.names))

    def execute(self) -> list[Any]:
        """Do what `monai.bundle run` does, and return the results of the run id's steps."""
        with plain_errors():
            self.initialize()
            results = self.run()
            self.finalize()
        return results


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a UserError itself, without the errors that MONAI wraps around it."""
    try:
        yield
    except Exception as error:
        if cause := user_error_in(error):
            raise cause from cause.__cause__
        raise


def _typed_ids(config_files: Any, flags: Mapping[str, Any]) -> list[str]:
    overlays = [file for file in ensure_tuple(config_files)[1:] if Path(file).stem not in OWN_FILES]
    ids = [*(key for file in overlays for key in ConfigParser.load_config_file(file)), *flags]
    return ["#".join(split_id(key)) for key in ids]


def _path_as_text(value: Any) -> Any:
    """The leading dot keeps a folder called `none` or `true` from being read as a word."""
    if not isinstance(value, Path):
        return value
    return as_text(str(path) if (path := value.expanduser()).is_absolute() else f"./{path}")


def _is_monai_command() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__"
