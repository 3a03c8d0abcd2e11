"""Runs the node tests that the onnx package generates, eagerly and compiled, and checks the manual's table by them.

Arguments: --write to rewrite that table, or a regular expression to run only some tests.
"""

import collections
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from driver import Driver, Failed, Refused
from onnx.backend.test.case import node as node_cases

PAGE = Path(__file__).resolve().parents[2] / "docs/onnx-operators.md"
OUR_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64"]
}
HALF_SPACINGS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def nodes_in(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def is_random(case):
    kinds = {node.op_type for node in nodes_in(case.model.graph)}
    drops = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return drops or any(kind.startswith("Random") or kind in ("Bernoulli", "Multinomial") for kind in kinds)


def has_our_types(case):
    graph = case.model.graph
    return all(value.type.tensor_type.elem_type in OUR_TYPES for value in (*graph.input, *graph.output))


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def compare(case, ours, expected):
    """The outcome: by the case's own tolerance, or else within four steps of the largest value in a half type."""
    if ours.shape != expected.shape or (ours.dtype != expected.dtype and ours.dtype.kind != "V"):
        return f"wrong: {ours.dtype} {ours.shape} for {expected.dtype} {expected.shape}"
    if expected.dtype.kind in "biu":
        return "passed" if np.array_equal(ours, expected) else f"wrong: {ours.ravel()[:8]} for {expected.ravel()[:8]}"
    name = expected.dtype.name
    ours, expected = ours.view(expected.dtype).astype(np.float64), expected.astype(np.float64)
    rtol = max(case.rtol, 2.0**-6) if name == "bfloat16" else case.rtol  # as onnx's own runner has it
    if np.allclose(ours, expected, rtol, case.atol, equal_nan=True):
        return "passed"
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if np.allclose(ours, expected, 0, 4 * HALF_SPACINGS.get(name, 2.0**-23) * largest, equal_nan=True):
        return "rounded"
    return f"wrong: off by {np.nanmax(np.abs(ours - expected)):.3g} of {largest:.3g}"


def outcome_of(driver, case):
    graph = case.model.graph
    outcomes = set()
    for inputs, outputs in case.data_sets:
        given = (
            {value.name: as_array(each) for value, each in zip(graph.input, inputs, strict=True)}
            if has_our_types(case)
            else {}
        )
        try:
            results = driver("run", case.model, given)
        except Refused as error:
            return "refused" if "gradwell lacks" in str(error) else f"failed: {error}"
        except Failed as error:
            return f"failed: {error}"
        for value, expected in zip(graph.output, outputs, strict=True):
            outcomes |= {compare(case, results[f"{run}/{value.name}"], as_array(expected)) for run in (0, 1)}
    return max(outcomes)  # "wrong" and "rounded" sort after "passed"


def table(cases, outcomes):
    """For the tests of one node, by its operator."""
    counts = collections.defaultdict(collections.Counter)
    for case in cases:
        if len(case.model.graph.node) == 1:
            node = case.model.graph.node[0]
            counts[f"{node.domain}.{node.op_type}".lstrip(".")][outcomes[case.name]] += 1
    whole = [f"{name} ({each['passed']})" for name, each in sorted(counts.items()) if set(each) == {"passed"}]
    absent = [name for name, each in sorted(counts.items()) if set(each) == {"refused"}]
    partial = [
        f"{name} ({', '.join(f'{count} {outcome}' for outcome, count in sorted(each.items()))})"
        for name, each in sorted(counts.items())
        if set(each) not in ({"passed"}, {"refused"})
    ]
    total = collections.Counter(outcomes[case.name] for case in cases)
    return (
        f"Of {len(cases):,} such tests, {total['passed']:,} pass ({total['passed'] / len(cases):.1%}), "
        f"{total['rounded']} differ by rounding, and {total['refused']} are refused at load.\n\n"
        "| Result | Operators, with their own tests |\n| --- | --- |\n"
        f"| All pass | {', '.join(whole)} |\n| Some pass | {', '.join(partial)} |\n| Refused | {', '.join(absent)} |\n"
    )


def main(arguments):
    warnings.simplefilter("ignore")
    pattern = next((word for word in arguments if word != "--write"), "")
    cases = [
        case for case in node_cases.collect_testcases(None) if re.search(pattern, case.name) and not is_random(case)
    ]
    driver = Driver()
    outcomes = {case.name: outcome_of(driver, case) for case in cases}
    driver.close()
    faults = [f"{name}: {outcome}" for name, outcome in outcomes.items() if ":" in outcome]
    cases = [case for case in cases if has_our_types(case)]
    text = table(cases, outcomes)
    print(*faults, text.splitlines()[0], sep="\n")
    if pattern:
        return 1 if faults else 0
    before, mark, old = PAGE.read_text().partition("<!-- tests/onnx/conformance.py writes the rest. -->\n")
    if "--write" in arguments and not faults:
        PAGE.write_text(before + mark + text)
    elif old.split("| Refused |")[-1] != text.split("| Refused |")[-1]:  # rounding may differ between processors
        sys.exit(f"{PAGE.name} is out of date: run ./run test-onnx --write")
    return 1 if faults or sum(outcomes[case.name] == "passed" for case in cases) < 0.9 * len(cases) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
