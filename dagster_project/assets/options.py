"""An asset takes its description, its code version and its use of models from its step."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import dagster as dg

from dagster_project.runner import Results
from epr_assets.pipeline.step import Step

RETRY_SERVED_LM = dg.RetryPolicy(max_retries=2, delay=5, backoff=dg.Backoff.EXPONENTIAL)


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


class Options(TypedDict):
    description: str
    code_version: str
    pool: str | None
    retry_policy: dg.RetryPolicy | None
    output_required: bool


def options(step: Step) -> Options:
    return {
        "description": step.description,
        "code_version": str(step.version),
        "pool": "models" if step.uses_models else None,
        "retry_policy": RETRY_SERVED_LM if step.estimate_cost else None,
        # A run skips a costly method unless it is named, and a method that only other datasets serve.
        "output_required": False,
    }


def after_any(
    needs: Sequence[str], priority: int, group_name: str, description: str | None = None
) -> Callable[[Callable[[dg.OpExecutionContext, Any], Results]], dg.AssetsDefinition]:
    """Declare an asset that is computed even though some of its upstream assets were skipped.

    Dagster skips an asset as soon as one of its deps is skipped, unless they arrive through a single input.
    """

    def declare(compute: Callable[[dg.OpExecutionContext, Any], Results]) -> dg.AssetsDefinition:
        @dg.op(
            name=f"write_{compute.__name__}",
            ins={"upstream": dg.In(dg.Nothing)},
            out=dg.Out(dg.Nothing, is_required=False),
            required_resource_keys={"runner"},
            tags={"dagster/priority": str(priority)},
        )
        def write(context: dg.OpExecutionContext) -> Any:
            for result in compute(context, context.resources.runner):
                with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
                    output = dg.Output(None, metadata=result.metadata, data_version=result.data_version)
                yield output

        def graph(**upstream: Any) -> Any:
            return write(upstream=list(upstream.values()))

        ins = {need.replace("/", "__"): dg.AssetIn(asset_key(need), dagster_type=dg.Nothing) for need in needs}
        about = description or compute.__doc__
        return dg.graph_asset(name=compute.__name__, ins=ins, group_name=group_name, description=about)(graph)

    return declare
