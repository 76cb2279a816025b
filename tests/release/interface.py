"""The public interface as plain data, and the commands that use every flag."""

import importlib
import inspect
import shlex

import typer

from multiop.cli import app

MODULES = ["multiop", "multiop.models", "multiop.equations", "multiop.theory"]
# They run in this order, in a copy of `files/`.
COMMANDS = [
    "generate conservation -o g.nc --split ood --samples 4 --per-operator 2 --unscaled --seed 1 --device cpu",
    "generate equation.toml --save own.npz --samples 6",
    "inspect flow.npz --draft draft.toml",
    "inspect runs.toml",
    "inspect flow-pod.safetensors",
    "train flow.npz --input u0:sample,x --param nu --output pressure:sample,x --output speed:sample,x --periodic x=1"
    " --holdout 0.2 --model pod-mno --option width=8 --steps 5 --learning-rate 0.001 --batch-size 8 --loss mse"
    " --optimizer adamw --seed 1 --threads 1 --device cpu --memory 1 --checkpoint-every 2 --resume -o a.safetensors",
    "train flow.npz --input u0:sample,xa --param nu --output speed:sample,x --along xa=x --prefer speed --time 0.2"
    " --save b.safetensors",
    "train decay.npz --param rate --param grade --label grade --log rate --group material --output amount:sample,x"
    " --model ridge -o c.safetensors",
    "train long.csv --sample-id case --param angle --coord f --output level --model point-ridge -o d.safetensors",
    "train flow.npz --init flow-pod.safetensors --steps 2 -o e.safetensors",
    "train g.nc --preset deeponet --steps 1 -o f.safetensors",
    "train own.npz --model ridge -o own.safetensors",
    "evaluate flow-pod.safetensors flow_test.npz --device cpu",
    "evaluate own.safetensors own.npz --equation equation.toml",
    "predict flow-pod.safetensors flow_test.npz --at points.csv --set nu=1.2:1.8:3 --interval 0.5 --device cpu"
    " -o p.csv",
    "predict stepping.safetensors heat_test.npz --until 0.7 --save p.nc",
    "plot flow-pod.safetensors flow-kernel.safetensors flow_test.npz --sample worst -o p.png",
    "report flow-kernel.safetensors flow_test.npz -o r.html",
    "calibrate flow-kernel.safetensors flow_test.npz --recover nu --noise pressure=10 --noise speed=0.01 --device cpu"
    " -o k.nc",
    "export bare-channels.safetensors -o m.onnx",
    "bench conservation -o bench --model ridge --steps 1 --samples 8 --seed 1 --threads 1 --device cpu",
    "theory compile net.safetensors --method narrow --kappa 1 --encoding rotating --base 10 --box u0=-1:1"
    " --output speed --dry-run",
    "theory compile net.safetensors --method register --tol 0.001 -o n.safetensors",
    "theory size 3.16 --eps 0.2 --output-dimension 1 --input-dimension 1 --parameter-dimension 1",
    "theory report net.safetensors --box u0=-1:1 --output speed",
    "theory prune net.safetensors flow.npz --rank 1 -o q.safetensors",
    "theory prune net.safetensors flow.npz --tol 0.01 --save r.safetensors",
]
# These take too long to finish, so they stop at a family that does not exist, after their flags are parsed.
REFUSED_COMMANDS = [
    "demo no-such-family --time 1 -o demo",
    "bench no-such-family --paper --preset deeponet --time 1 --save other",
]
# Which keys stand under these depends on the model or on the data.
OPEN_KEYS = {"settings", "baselines", "contenders", "unfamiliar", "curve"}


def words_of(command):
    return [*shlex.split(command), "--json"]


def key_paths(content, prefix=""):
    """Return the nested keys of some JSON, as dotted paths."""
    if isinstance(content, list):
        return set().union(*(key_paths(item, prefix) for item in content))
    if not isinstance(content, dict):
        return set()
    paths = set()
    for key, value in content.items():
        paths.add(prefix + key)
        if key not in OPEN_KEYS:
            paths |= key_paths(value, f"{prefix}{key}.")
    return paths


def flags(command=None, name="multiop"):
    """Return the flags of every command."""
    command = command or typer.main.get_command(app)
    found = {name: sorted(flag for option in command.params for flag in option.opts if flag.startswith("-"))}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{name} {word}")
    return found


def parameters(function):
    """Return each public parameter's name, whether it may be given by position, and whether it is required."""
    return [
        {"name": p.name, "positional": p.kind is p.POSITIONAL_OR_KEYWORD, "required": p.default is p.empty}
        for p in inspect.signature(function).parameters.values()
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and not p.name.startswith("_")
    ]


def signatures():
    """Return the parameters of every public function, class and method."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            is_exception = inspect.isclass(thing) and issubclass(thing, BaseException)
            found[f"{module.__name__}.{name}"] = parameters(thing) if callable(thing) and not is_exception else []
            # The methods of an equation are how `generate` drives it, and no part of the interface.
            if inspect.isclass(thing) and name != "OwnEquation":
                for method_name, method in inspect.getmembers(thing, inspect.isroutine):
                    is_ours = (getattr(method, "__module__", None) or "").startswith("multiop")
                    if is_ours and not method_name.startswith("_"):
                        found[f"{module.__name__}.{name}.{method_name}"] = parameters(method)
    return found
