"""The `registered_model` asset."""

from pathlib import Path

from epr_assets.methods.method import SearchMethod
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.serving.packing import Packer
from epr_assets.serving.searcher import Searcher
from epr_assets.steps.prompts import make_packer, packing_reads
from epr_assets.store.store import Summary
from epr_assets.tracking.registry import Registry, model_name
from epr_assets.tracking.runs import track


def registration_step(method: SearchMethod) -> Step:
    def reads(run: Pipeline) -> dict[str, object]:
        where = {"registry.method": method.name, "mlflow": run.tracking.identity}
        return where | method.reads(run) | packing_reads(run, run.settings.inference_lms[:1])

    def build(run: Pipeline, folder: Path) -> Summary:
        def make() -> tuple[Searcher, Packer]:
            return method.searcher(run), make_packer(run, run.settings.inference_lms[0])

        name, run_id = model_name(run.dataset), track(run, method.name, [method.source]).run_id
        version = Registry(run.tracking).register(name, run.fingerprint("registered_model"), run_id, make, method.name)
        return Summary(values={"model_uri": f"models:/{name}/{version}", "version": version, "method": method.name})

    return Step(
        "registered_model",
        "A version in MLflow's registry with all that makes a prompt: encoders, index, pool, template and tokenizer.",
        build,
        needs=(method.source,),
        reads=reads,
        method=method.name,
    )
