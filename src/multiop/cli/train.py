"""`multiop train`: read the data, fit a surrogate and save it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop import signals, terminal
from multiop.atomic import check_writable, save_or_rescue
from multiop.cli import common
from multiop.cli.common import AsJson, Device, Seed, Words, assignment, repeatable, show
from multiop.cli.help import MODEL_NAMES, PRESET_NAMES
from multiop.cli.training_summary import show_training
from multiop.errors import MultiopError

if TYPE_CHECKING:
    from multiop import OperatorData, Surrogate

DATA_HELP = "Data files, or one TOML description. With --unsolved there may be none."
UNSOLVED_HELP = "Inputs that have no outputs, to solve --equation for."
COARSE_HELP = "Cheap runs of a coarser solver, on any grid or mesh. They are used if they help."
MODEL_HELP = f"The model to train: {MODEL_NAMES}."
PRESET_HELP = f"A configuration of the paper, with its recipe: {PRESET_NAMES}."
PREFER_HELP = "With speed, `auto` chooses among the models that are cheapest to predict with."
VECTOR_HELP = "One vector or tensor, whose components share a scale: U, or Ux,Uy,Uz."
CAUSAL_HELP = "A time axis along which no output depends on a later input. Histories may then have any length."
KEEP_HELP = "Train on runs that seem to have diverged, or that hold a number such as -9999."
BOUNDS_HELP = "The values that an output cannot leave, such as S=0:1 or k=0:. Predictions are clipped to them."
MEMORY_HELP = "The most samples to hold at once. A larger NetCDF or HDF5 set is streamed."


def train(
    data: Annotated[list[Path] | None, typer.Argument(metavar="DATA...", help=DATA_HELP)] = None,
    save: Annotated[Path | None, common.destination("The .safetensors file to write. Required.", "MODEL")] = None,
    inputs: Annotated[Words, repeatable("--input", "VAR", "An input function: NAME, or NAME:dim,dim,… .")] = None,
    params: Annotated[Words, repeatable("--param", "VAR", "A parameter: numbers, a function or a label.")] = None,
    outputs: Annotated[Words, repeatable("--output", "VAR", "A variable to predict.")] = None,
    coords: Annotated[Words, repeatable("--coord", "VAR", "Where the points lie, such as a mesh's X:node,xy.")] = None,
    periodic: Annotated[Words, repeatable("--periodic", "DIM[=PERIOD]", "A dimension that wraps round.")] = None,
    along: Annotated[Words, repeatable("--along", "DIM=DIM", "Two dimensions that sample one axis.")] = None,
    log: Annotated[Words, repeatable("--log", "NAME", "A variable to put on a log scale.")] = None,
    labels: Annotated[Words, repeatable("--label", "NAME", "A parameter whose numbers are only labels.")] = None,
    vectors: Annotated[Words, repeatable("--vector", "NAME[,NAME…]", VECTOR_HELP)] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its equal values stay together in validation.")
    ] = None,
    sample_id: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that numbers a long table's samples.")
    ] = None,
    causal: Annotated[str | None, typer.Option(metavar="DIM", help=CAUSAL_HELP)] = None,
    unsolved: Annotated[list[Path] | None, repeatable("--unsolved", "FILE", UNSOLVED_HELP)] = None,
    equation: Annotated[Path | None, typer.Option(metavar="FILE", help="An equation in TOML, to learn from.")] = None,
    coarse: Annotated[list[Path] | None, repeatable("--coarse", "DATA", COARSE_HELP)] = None,
    holdout: Annotated[float | None, typer.Option(metavar="FRACTION", help="Set samples aside for `evaluate`.")] = None,
    keep_failed: Annotated[bool, typer.Option("--keep-failed", help=KEEP_HELP)] = False,
    bounds: Annotated[Words, repeatable("--bounds", "NAME=LOW:HIGH", BOUNDS_HELP)] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help=MODEL_HELP)] = "auto",
    prefer: Annotated[str, typer.Option(metavar="accuracy|speed", help=PREFER_HELP)] = "accuracy",
    preset: Annotated[str | None, typer.Option(metavar="NAME", help=PRESET_HELP)] = None,
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="A surrogate to train further.")] = None,
    options: Annotated[
        Words, repeatable("--option", "NAME=VALUE", "A size of the named model, such as width=96.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Wall time for all fitting. By default 60.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="A budget in steps, which is reproducible.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="By default the model's own.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="By default the model's own.")] = None,
    loss: Annotated[str | None, typer.Option(metavar="relative-l2|mse", help="By default relative-l2.")] = None,
    optimizer: Annotated[str | None, typer.Option(metavar="soap|adamw", help="By default soap.")] = None,
    seed: Seed = 0,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default PyTorch's choice.")] = None,
    device: Device = "cpu",
    memory: Annotated[float, typer.Option(metavar="GB", help=MEMORY_HELP)] = 1.0,
    checkpoint_every: Annotated[int | None, typer.Option(metavar="STEPS", help="By default every 10 s or so.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from MODEL.checkpoint, if it exists.")] = False,
    as_json: AsJson = False,
    table: common.RunTable = None,
) -> None:
    """Fit a surrogate to data, and save it."""
    for spec in outputs or ():
        if spec.endswith(".safetensors"):
            raise MultiopError(f"--output names a variable to predict, not a file. To save the model, pass -o {spec}.")
    if save is None:
        raise MultiopError("There is nowhere to save the model. Pass -o model.safetensors.")
    if not data and not unsolved:
        raise MultiopError("There is nothing to train on. Name a data file, or pass --unsolved and --equation.")
    data = data or []
    roles: dict[str, Any] = {
        "inputs": inputs,
        "params": params,
        "outputs": outputs,
        "coords": coords,
        "periodic": dict(map(_period, periodic or ())),
        "along": dict(assignment(text, "--along", "xa=x") for text in along or ()),
        "group": group,
        "log": log,
        "labels": labels,
        "vectors": vectors,
        "sample_id": sample_id,
        "table": table,
        "causal": causal,
    }
    roles = {key: value for key, value in roles.items() if value}
    from multiop.training.distributed.launch import join_process_group
    from multiop.training.distributed.worker import dismiss, run_worker
    from multiop.training.fit import load_if_it_fits

    with signals.finishing(at_once=False) as stop_request, join_process_group() as process_group:
        are_meshes = process_group.size > 1 and _are_meshes(data, roles, init)
        if process_group.rank > 0 and not are_meshes:
            run_worker(process_group, lambda: _read(data, roles, _load_initial_model(init)), device, threads)
            return
        _check_destination(save, [*data, *(unsolved or ()), *(coarse or ())], init)
        checkpoint = save.with_name(f"{save.name}.checkpoint")
        earlier = _load_initial_model(init)
        samples = load_if_it_fits(_read(data, roles, earlier), memory, process_group) if data else None
        if samples is not None:
            _announce(samples)
        surrogate = multiop.fit(
            samples,
            unsolved=multiop.Unsolved(unsolved, **roles) if unsolved and not data else unsolved,
            equation=equation,
            coarse=coarse,
            model=model,
            prefer=prefer,
            preset=preset,
            init=earlier,
            time=time,
            steps=steps,
            seed=seed,
            holdout=holdout,
            keep_failed=keep_failed,
            bounds=dict(assignment(text, "--bounds", "S=0:1") for text in bounds or ()),
            options=dict(assignment(text, "--option", "width=96") for text in options or ()),
            learning_rate=learning_rate,
            batch_size=batch_size,
            loss=loss,
            optimizer=optimizer,
            threads=threads,
            device=device,
            memory=memory,
            checkpoint=None if unsolved else checkpoint,
            checkpoint_every=checkpoint_every,
            resume=resume,
            _process_group=process_group,
        )
        if process_group.rank > 0:
            return
        save_or_rescue(surrogate.save, save)
        facts = surrogate.describe()
        if not facts["training"]["interrupted"]:
            checkpoint.unlink(missing_ok=True)
        if not are_meshes:
            dismiss(process_group)
    if as_json:
        common.show_json({"path": str(save), **facts})
    else:
        show_training(facts)
        show(f"Saved {save}")
    if checkpoint.exists():
        terminal.say("The same command with --resume spends the rest of the budget.")
    stop_request.stop_if_received()


def _check_destination(save: Path, data: list[Path], init: Path | None) -> None:
    check_writable(save)
    common.check_is_no_source(save, data)
    common.check_is_no_data_file(save)
    if init is not None and init.resolve() == save.resolve():
        raise MultiopError(f"-o would replace '{init}', the model to start from. Choose another name.")


def _load_initial_model(init: Path | None) -> "Surrogate | None":
    return None if init is None else multiop.load(init)


def _are_meshes(paths: list[Path], roles: dict[str, Any], init: Path | None) -> bool:
    """On meshes every process calls `fit`, whereas on arrays the others take orders from the first."""
    from multiop.data.meshes.dispatch import format_among, sampled_paths
    from multiop.data.meshes.study import MeshData

    may_be = format_among(sampled_paths(paths)) is not None
    return may_be and isinstance(_read(paths, roles, _load_initial_model(init)), MeshData)


def _read(paths: list[Path], roles: dict[str, Any], earlier: "Surrogate | None") -> "OperatorData":
    """With no flags, the files are read as those of the model to start from were."""
    from multiop.data.files.read import read_like
    from multiop.data.meshes.study import meshes_for
    from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
    from multiop.surrogate.surrogate import fitted_model

    if isinstance(earlier, MeshSurrogate) and set(roles) <= {"table"}:
        return meshes_for(fitted_mesh_model(earlier).encoding.task, paths, table=roles.get("table"), with_outputs=True)
    if earlier is None or roles:
        return multiop.read(paths, **roles, stream=True)
    return read_like(paths, fitted_model(earlier).read_spec)


def _announce(data: "OperatorData") -> None:
    """Say what was read, with hints on roles that may be wrong."""
    from multiop.data.files.streamed import StreamedData
    from multiop.data.inspect.hints import advice
    from multiop.data.meshes.study import MeshData

    verb = "Streaming" if isinstance(data, StreamedData) else "Read"
    terminal.say(repr(data).replace("OperatorData of", verb, 1))
    for hint in [] if isinstance(data, MeshData) else advice(data):
        terminal.say(f"Hint: {hint}")


def _period(text: str) -> tuple[str, float | None]:
    if "=" not in text:
        return text, None
    dim, period = assignment(text, "--periodic", "x=6.283")
    try:
        return dim, float(period)
    except ValueError as error:
        raise MultiopError(f"The period in --periodic {text} must be a number, as in {dim}=6.283.") from error
