"""Executes a `Plan`: builds the run, opens its folder, and trains."""

import io
import shlex
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rlx.builders.agents import data_spec_of, uncalled_methods, unused_keys
from rlx.builders.run import build
from rlx.config.files import require_storable, write_config
from rlx.core.limits import largest_sizes
from rlx.core.protocols import Clock, Logger, RunOutcome
from rlx.core.run_config import RunConfig
from rlx.core.state import pack
from rlx.envs.instances import InstanceConflict
from rlx.jobs import records, run_loggers, runtime, user_code
from rlx.jobs.changes import check_changes, stays_finished
from rlx.jobs.plan import Caller, Plan, Run
from rlx.jobs.source_resolver import SourceResolver
from rlx.jobs.weights import init_from
from rlx.loggers.console import open_console
from rlx.loggers.wandb_mode import id_from_environment
from rlx.nn import models
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import RunFolder
from rlx.runs.upgrade import upgraded_runtime
from rlx.trainer.loop import Trainer
from rlx.utils.breakpoints import instead_of_debugger
from rlx.utils.device import RandomStreams
from rlx.utils.errors import RlxError, RunError, UsageError, say
from rlx.utils.files import link_or_copy, replace_file, replacing_folder, reporting_disk_errors
from rlx.utils.hangs import reporting_hangs
from rlx.utils.imports import locate_target, module_folders, require_extra
from rlx.utils.memory import explaining_memory_errors
from rlx.utils.nested import dotted, merged, same, without
from rlx.utils.signals import StopRequest
from rlx.utils.threads import adapting_to_load


def execute(plan: Plan, caller: Caller) -> Run:
    with ExitStack() as cleanup:
        with (
            reporting_hangs(caller.stop.received),
            explaining_memory_errors(largest_sizes(plan.values), UsageError),
        ):
            # All usage errors come before a folder is made.
            run = _Execution(plan, caller, cleanup)
        if plan.is_new:
            cleanup.enter_context(plan.folder.locked())
        run.open_folder()
        return run.train()


def check_settings(values: Mapping[str, Any]) -> None:
    """The part of `dry_run` that builds nothing: each value is held to its type and range."""
    config = RunConfig.parse(values)
    data_spec_of(config)
    models.check_keys(config.model)
    sections = {"buffer": config.buffer} | {f"addon.{k}": v for k, v in config.addon.items()}
    for key, section in sections.items():
        locate_target(section, key).Config.parse(without(section, "_target_"), key)


def dry_run(plan: Plan, runs_here: bool) -> None:
    """Build a new run only to raise its usage errors. Other failures are left for the real run."""
    if runs_here:
        runtime.check_machine(RunConfig.parse(plan.values))
    # Another machine has its own memory and renderer; a run of one step needs hardly any buffer.
    elsewhere = {} if runs_here else {"steps": 1, "eval": {"video": False}}
    values = merged(plan.values, {"device": "cpu", "compile": False, "env": {"workers": 0}})
    values = merged(values, elsewhere)
    with ExitStack() as cleanup, redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
        cleanup.enter_context(instead_of_debugger(lambda: None))  # The job itself will stop there.
        try:
            with explaining_memory_errors(largest_sizes(values), UsageError):
                _Execution(replace(plan, values=values), Caller("", StopRequest()), cleanup)
        except InstanceConflict:
            if not plan.values["env"]["workers"]:  # With workers, the copies are kept apart.
                raise
        except UsageError:
            raise
        except Exception:
            return


class _Execution:
    def __init__(self, plan: Plan, caller: Caller, cleanup: ExitStack) -> None:
        self._plan, self._caller, self._folder = plan, caller, plan.folder
        self._config = config = RunConfig.parse(plan.values)
        for key in models.unsupported_keys(config.model):
            if f"model.{key}" in plan.typed:
                raise UsageError(f"model.{key} has no effect: {config.model['_target_']} lacks it.")
        if config.log.tensorboard:
            require_extra("tensorboard", "log.tensorboard", "tensorboard")
        require_storable(plan.values)
        state = plan.checkpoint.state() if plan.checkpoint else None
        previous = self._previous(state)

        self._device = runtime.choose_device(config.device, previous)
        cleanup.enter_context(runtime.torch_settings(self._device))
        cleanup.enter_context(RandomStreams(self._device).preserved())
        self._resolver = SourceResolver(config, state)
        parts = build(config, self._device, cleanup, self._resolver)
        learner, self._envs = parts.learner, parts.envs
        self._code, self._history = user_code.checksums(plan.values), dict[str, Any]()
        self._edited = user_code.announce_changes(
            state.get("code", {}) if state else {}, self._code
        )
        for key in sorted(
            plan.typed.intersection(unused_keys(config, learner.agent, parts.data_spec))
        ):
            say(f"{key} has no effect with this env and these settings.")
        for notice in uncalled_methods(type(learner.agent)):
            say(notice)
        self._compiler = runtime.choose_compiler(config, self._device, parts.data_spec, previous)
        self._trainer = Trainer(
            learner,
            parts.evaluator,
            parts.callbacks,
            self._folder,
            config,
            self._provenance,
            caller.began,
            self._compiling,
        )
        self._lineage: dict[str, Any] = {}
        if plan.checkpoint and state:
            if parent := state.get("record", {}).get("parent"):
                self._lineage["parent"] = parent
            parts.envs.adapter.require_saved(state["spaces"], "The env", "the checkpoint")
            self._restore(plan.checkpoint, state)
        else:
            if config.init_from is not None:
                self._lineage["parent"] = init_from(config, parts)
            parts.start()
        torch.set_num_threads(
            runtime.choose_threads(config, learner.agent, parts.data_spec, previous)
        )
        self._runtime = runtime.describe_runtime(self._device, self._compiler)
        if state:
            runtime.announce_changes(self._runtime, previous)
        pack(
            learner.state_dict() | parts.callbacks.state_dict()
        )  # State that cannot be saved is refused now, not hours later.
        if self._compiler is not None:
            cleanup.callback(self._compiler.close)
            runtime.attach_compiler(self._compiler, learner, config, parts.data_spec)

    def open_folder(self) -> None:
        plan, folder = self._plan, self._folder
        if plan.is_new:
            folder.require_unused()
        now = {"status": "running", "step": self._clock.step, "budget": self._clock.budget}
        record = self._new_record() if plan.is_new else folder.record()
        for key in ("error", "metrics_checksum", "finished_by"):
            record.pop(key, None)
        has_history = True
        if not plan.is_new:
            old, new = dotted(record["config"]), dotted(plan.values)
            changed = {
                key: new.get(key) for key in new | old if not same(old.get(key), new.get(key))
            }
            kept = len(folder.metrics.lines_through(self._trainer.last_row))
            resume = {"command": self._caller.command, "step": self._clock.step, "rows": kept}
            edited = {"edited": self._edited} if self._edited else {}
            record["resumes"].append(resume | {"changed": changed} | edited)
            record |= {} if plan.checkpoint else {"code": self._code}  # It starts again.
        elif plan.checkpoint is not None:
            has_history = self._copy_history(plan.checkpoint)
            record |= {"forked_from": str(plan.checkpoint.path), "forked_at": self._clock.step}
        given = {"config": plan.values, "sources": self._resolver.record}
        record |= self._lineage
        folder.write_record(record | now | self._runtime | given | self._env_facts())
        self._history = records.history_of(record)
        write_config(folder.config_file, plan.values)
        with reporting_disk_errors(f"write to {folder.path}"):
            self._trainer.rewind_folder(has_history)

    def _env_facts(self) -> dict[str, Any]:
        """For reports: which of the keys that matter only to some envs matter to this one."""
        facts = {
            "eval.env_state": bool(self._envs.persistent_state()),
            "env.mask_from": self._envs.has_mask_outside_info(),
        }
        return {"env_depends_on": [key for key, matters in facts.items() if matters]}

    def train(self) -> Run:
        trainer, folder, runs_on = self._trainer, self._folder, self._runtime
        mode = "compiled" if runs_on["compile"] else "eager"
        verb = f"Resuming at step {self._clock.step:,}" if self._plan.checkpoint else "Training"
        threads = f"{runs_on['threads']} thread{'s' * (runs_on['threads'] > 1)}"
        tell = (lambda message: None) if self._caller.is_job else say
        tell(f"{verb}: {self._title}, {runs_on['device']}, {threads}, {mode}, in {folder.path}")
        if eager := ", ".join(runs_on["eager_steps"]):
            say(f"These steps stay eager, as before: {eager}. compile=true tries them again.")
        trainer.callback, trainer.loggers = self._caller.callback, self._open_loggers()
        outcome: RunOutcome = "failed"
        try:
            with (
                reporting_hangs(self._caller.stop.received),
                adapting_to_load(runs_on["threads"], self._uses_torch_kernels),
                explaining_memory_errors(largest_sizes(self._plan.values), RunError),
            ):
                status = "finished" if trainer.run(self._caller.stop) else "stopped"
            # Finished only below: a run that is killed while W&B takes its last rows is resumed.
            so_far = "running" if status == "finished" else status
            ending = self._runtime_now() | {"metrics_checksum": trainer.metrics_checksum}
            ending |= self._env_facts()  # A callback may have set an attribute of the env.
            if finished_by := self._clock.finished_by:
                ending["finished_by"] = finished_by
            folder.update_record(status=so_far, step=self._clock.step, **ending)
            interrupted: RunOutcome = "stopped" if trainer.stop_asked_by_callback else "preempted"
            outcome = "finished" if status == "finished" else interrupted
        except (Exception, SystemExit) as error:
            with suppress(RlxError):  # The disk may be what failed.
                reason = f"{type(error).__name__}: {error}"
                folder.update_record(status="failed", step=self._clock.step, error=reason)
            if isinstance(error, SystemExit):  # Its status could pass for success.
                raise RuntimeError("Something called sys.exit in the middle of the run.") from error
            raise
        finally:
            for logger in reversed(trainer.loggers):
                logger.close(outcome)
        where = shlex.quote(str(folder.path))
        if status == "finished":
            folder.update_record(status=status)
            cause = f" ({self._clock.finished_by})" if self._clock.finished_by else ""
            tell(f"Finished at step {self._clock.step:,}{cause}. To score it: rlx eval {where}")
        else:
            tell(f"Saved at step {self._clock.step:,}. To continue: rlx resume {where}")
        return Run(folder.path, status, self._clock.step)

    @property
    def _clock(self) -> Clock:
        return self._trainer.learner.clock

    @property
    def _title(self) -> str:
        return run_loggers.title_of(self._config)

    def _previous(self, state: dict[str, Any] | None) -> runtime.PreviousRuntime:
        plan = self._plan
        if state is not None:
            # config.yaml may have been edited, or changed by a resume that never got to save.
            changed = check_changes(state["config"], plan.values)
            return runtime.PreviousRuntime(
                upgraded_runtime(state["runtime"]), plan.typed.union(changed)
            )
        return (
            runtime.NEW_RUN
            if plan.is_new
            else runtime.PreviousRuntime(upgraded_runtime(plan.folder.record()), plan.typed)
        )

    def _restore(self, checkpoint: Checkpoint, state: dict[str, Any]) -> None:
        steps, former = self._config.steps, RunConfig.parse(state["config"]).steps
        if steps != former and steps < checkpoint.step:
            raise UsageError(f"steps={steps} is behind the run, which is at {checkpoint.step:,}.")
        self._trainer.restore(checkpoint, state)
        if not stays_finished(self._clock.finished_by, state["config"], self._plan.values):
            self._clock.finished_by = None
        agent = self._trainer.learner.agent
        for name, value in self._config.algo.items():
            is_new = value is not None and value != state["config"]["algo"].get(name)
            if is_new and not agent.rates.uses(getattr(agent.config, name)):
                raise UsageError(f"algo.{name} cannot change: it has no effect on this run now.")
        if "unsaved_state" in state and self._config.env.resume == "replay":
            self._envs.compare_unsaved_state(state["unsaved_state"])
        parts = self._trainer.learner.agent_and_addons
        rates = [name for part in parts for name in part.rates.tied_to_budget()]
        schedules = self._config.env.parsed_schedules().items()
        rates += [f"env.schedules.{name}" for name, own in schedules if own.is_tied_to_budget]
        if steps != former and rates:
            say(
                f"These schedules now run over {steps:,} steps, not {former:,}: {', '.join(rates)}."
            )

    def _compiling(self) -> float:
        return self._compiler.seconds if self._compiler else 0.0

    def _uses_torch_kernels(self) -> bool:
        return self._compiler is None or self._compiler.uses_torch_kernels

    def _runtime_now(self) -> dict[str, Any]:
        """A step that fails to compile does so at its first call, well after the start."""
        return self._runtime | {
            "eager_steps": self._compiler.eager_steps() if self._compiler else []
        }

    def _provenance(self) -> dict[str, Any]:
        return {
            "config": self._plan.values,
            "runtime": self._runtime_now(),
            "module_folders": module_folders(),
            "sources": self._resolver.record,
            "code": self._code,
            "record": self._history,
            "unsaved_state": self._envs.unsaved_state(),
        }

    def _new_record(self) -> dict[str, Any]:
        record = records.new_record(self._plan.values, self._caller.command)
        # Jobs and forks would all share the one id that the environment names.
        if not self._caller.is_job and self._plan.checkpoint is None:
            record["wandb_id"] = id_from_environment(self._config.wandb) or record["wandb_id"]
        return record | {"swept": self._caller.swept, "code": self._code}

    def _copy_history(self, checkpoint: Checkpoint) -> bool:
        """Give a fork its own copy of the checkpoint, and of any metrics up to there."""
        folder, parent = self._folder, RunFolder(checkpoint.path.parent.parent)
        if has_metrics := checkpoint.path.parent == parent.checkpoints:
            lines = parent.metrics.lines_through(self._trainer.last_row)
            replace_file(folder.metrics.path, b"".join(lines))
        target = folder.checkpoint_path(checkpoint.step)
        with reporting_disk_errors(f"write {target}"), replacing_folder(target) as partial:
            for file in filter(Path.is_file, checkpoint.path.iterdir()):
                link_or_copy(file, partial / file.name)
        return has_metrics

    def _open_loggers(self) -> list[Logger]:
        def console() -> Logger:
            history = self._folder.metrics.rows()
            return open_console(self._title, self._clock, history, self._compiler)

        with self._trainer.learner.streams.preserved():
            shown = None if self._caller.is_job else console
            return run_loggers.open_loggers(self._folder, self._plan.values, shown)
