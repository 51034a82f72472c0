"""Foretells the start-up proof from a model's source, for the models that no CPU can run.

It accepts only the plain case: one loop hands `hidden` or `hidden, residual` from block to block, then to a norm.
"""

import ast
import importlib.util
import re
from functools import cache
from pathlib import Path

from tests.support.releases import NEWEST, ROOT

VLLM = ROOT / ".tools/vllm" / NEWEST
_OTHER_LAYOUTS = re.compile(r"sequence_parallel|_rank\b|deepstack|aux_|capture")  # branches that one rank does not take


def registry():
    """Gives each text architecture's module and class."""
    text = (VLLM / "vllm/model_executor/models/registry.py").read_text()
    tables = {ast.unparse(node.targets[0]): node.value for node in ast.parse(text).body if isinstance(node, ast.Assign)}
    left_to_transformers = ast.literal_eval(tables["_TRANSFORMERS_SUPPORTED_MODELS"])
    own = ast.literal_eval(tables["_TEXT_GENERATION_MODELS"])
    plain = ("TransformersForCausalLM", "TransformersMoEForCausalLM")
    return own | {name: place for name, place in left_to_transformers.items() if place[1] in plain}


def source_of(architecture, family):
    """Gives the file that an NVIDIA GPU runs, and the class in it; None if that is in a transformers not at hand."""
    module, name = registry()[architecture]
    if module == "transformers":
        if not family:
            return None
        from transformers.models.auto.configuration_auto import model_type_to_module_name

        folder = model_type_to_module_name(family)
        return Path(importlib.util.find_spec(f"transformers.models.{folder}.modeling_{folder}").origin), architecture
    return _definition(_file(module if module.startswith("vllm.") else f"vllm.model_executor.models.{module}"), name)


def objection(file, name):
    """Says why the proof would not pass, or gives ""."""
    found = next(filter(None, map(_loops, _reachable(file, name))), None)
    if not found:
        return "no plain loop over its blocks"
    (method, loop, calls), *others = found
    if others or any(loop in ast.walk(outer) for outer in _fors(method) if outer is not loop):
        return "its blocks run in several loops"
    targets = {ast.unparse(call.targets[0]).strip("()") for call in calls}
    names = targets.pop().split(", ")
    if targets or names[1:] not in ([], ["residual"]):
        return "its blocks hand on more than a stream"
    if any(change not in calls for change in _changes(loop.body, names)):
        return "the stream is changed between blocks"
    if renamed := re.search(rf"(\w+) = {names[0]}(\[0\])?$", ast.unparse(loop), re.MULTILINE):
        names = [renamed[1]]
    first = names[0]
    for end in (*_changes(method.body, [first]), method.body[-1]):
        text = ast.unparse(end)
        if end.lineno <= loop.end_lineno or re.search(rf"= ({first} \+ residual|.*add\w*\({first}, residual\))$", text):
            continue
        is_normalised = re.search(rf"(norm|ln_f)\w*\((self\.norm, )?{first}\b", text)
        return (
            ""
            if is_normalised or re.match(rf"return \(?{first}\b(, residual|$)", text)
            else "its last block is not followed by a plain norm"
        )
    raise AssertionError("a forward ends after its loop")


def _fors(node):
    return [child for child in ast.walk(node) if isinstance(child, ast.For)]


def _loops(kind):
    """Finds the loops of a class's `forward` that call blocks, each with its assignments from those calls."""
    found = []
    for method in (node for node in kind.body if isinstance(node, ast.FunctionDef) and node.name == "forward"):
        for loop in _fors(method):
            calls = [node for node in ast.walk(loop) if isinstance(node, ast.Assign) and _calls_a_block(node.value)]
            if calls and not any(inner is not loop and calls[0] in ast.walk(inner) for inner in _fors(loop)):
                found.append((method, loop, calls))
    return found


def _calls_a_block(value):
    pattern = r"(\w*layer|block|self\.layers\[.*\])(\.(forward\w*|input_norm))?"
    return isinstance(value, ast.Call) and re.fullmatch(pattern, ast.unparse(value.func))


def _changes(statements, names):
    """Lists the assignments to these names, in order."""
    for node in statements:
        if isinstance(node, ast.If):
            yield from () if _OTHER_LAYOUTS.search(ast.unparse(node.test)) else _changes(node.body, names)
            yield from _changes(node.orelse, names)
        elif isinstance(node, ast.For | ast.With):
            yield from _changes(node.body, names)
        elif isinstance(node, ast.Assign | ast.AugAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(target)):
                yield node


def _reachable(file, name):
    """Lists a class and then the model classes that it names, the nearest first."""
    queue = [(file, name)]
    for file, name in queue:
        kind = _classes(file)[name]
        yield kind
        mentions = [
            node.id for part in (*kind.body, *kind.bases) for node in ast.walk(part) if isinstance(node, ast.Name)
        ]
        for mention in mentions:
            is_wanted = mention[0].isupper() and not re.search("Vision|Audio|Supports|Mixin|Config", mention)
            if is_wanted and (place := _definition(file, mention)) and place not in queue:
                queue.append(place)


def _definition(file, name):
    """Follows imports among the models' own files. Of several for different platforms, it takes NVIDIA's."""
    if name in _classes(file):
        return file, name
    imports = [node for node in ast.walk(_parsed(file)) if isinstance(node, ast.ImportFrom)]
    for node in sorted(imports, key=lambda node: "nvidia" not in (node.module or "")):
        for alias in (alias for alias in node.names if (alias.asname or alias.name) == name):
            target = _file(node.module or "", file.parents[node.level - 1] if node.level else VLLM)
            if target and "models" in target.parts and target != file:
                return _definition(target, alias.name)
    return None


def _file(module, root=VLLM):
    path = root.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def _parsed(file):
    return ast.parse(file.read_text())


@cache
def _classes(file):
    return {node.name: node for node in _parsed(file).body if isinstance(node, ast.ClassDef)}
