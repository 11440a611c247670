"""The model's log density as a sum of terms, in groups that each become one compiled function."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytensor.graph.basic import Variable

from .analysis import GraphAnalysis
from .black_box import CachedCall, PythonCall
from .logp_rewrites import join_checks, split_sums
from .rewriting import copy_graph, stabilize_graph
from .variables import VariableSlice

MIN_MERGED_SCALARS = 20  # heuristic: fewer take some seconds to compile apart, and then run faster


class Term(NamedTuple):
    """A tensor whose sum is a part of the log density, constants included."""

    source: Variable  # the variable or the potential that it comes from
    is_likelihood: bool  # it comes from data or a potential; otherwise it is a part of the prior
    tensor: Variable


@dataclass
class TermGroup:
    """Terms that are always evaluated together."""

    terms: list[Term]
    variables: frozenset[VariableSlice]  # it is evaluated again when one of these moves
    black_boxes: frozenset[PythonCall]
    outputs: Sequence[Variable] = ()  # what is compiled: one tensor for each term

    @property
    def has_likelihood(self) -> bool:
        return any(term.is_likelihood for term in self.terms)

    @property
    def is_simulated(self) -> bool:
        return any(call.is_random for call in self.black_boxes)


def select_merged_scalars(swept: Collection[VariableSlice]) -> list[VariableSlice]:
    """Many scalars, as from a loop, are compiled and swept together, as if they were a vector."""
    scalars = [variable for variable in swept if variable.size == 1]
    return scalars if len(scalars) >= MIN_MERGED_SCALARS else []


def group_terms(
    terms: Sequence[Term],
    analysis: GraphAnalysis,
    step_variables: Collection[VariableSlice],
    swept: Collection[VariableSlice],
) -> list[TermGroup]:
    """Group the terms that a step needs, in a safe order.

    A term that might fail on a value comes in a later stage than that value's prior. Within a
    stage, one group is fastest. But a swept variable should pay only for its own terms, and a
    noisy estimate must be kept until its own variables change, so those stay apart.
    """
    stages: dict[Variable, int] = {}
    groups: dict[tuple, TermGroup] = {}
    nodes = analysis.nodes([term.tensor for term in terms])
    has_black_box = any(isinstance(node.op, PythonCall) for node in nodes)
    merged = set() if has_black_box else set(select_merged_scalars(swept))
    for term in terms:  # parents come before their children
        parents = [
            v.rv for v in analysis.find_unguarded_variables(term.tensor) if v.rv is not term.source
        ]
        stage = max((stages.get(parent, 0) + 1 for parent in parents), default=0)
        stages[term.source] = max(stage, stages.get(term.source, 0))
        variables = analysis.get_dependence(term.tensor).variables
        if variables.isdisjoint(step_variables) and len(step_variables) < len(analysis.variables):
            continue  # it is another step's concern
        ops = (node.op for node in analysis.nodes([term.tensor]))
        calls = frozenset(op for op in ops if isinstance(op, PythonCall))
        is_separate = has_black_box and term.is_likelihood  # for delayed acceptance
        key = (stage, bool(calls), is_separate, variables - merged if swept or calls else None)
        group = groups.setdefault(key, TermGroup([], variables, calls))
        parts = join_checks(split_sums(term.tensor, analysis), analysis)
        group.terms += [term._replace(tensor=part) for part in parts]
        group.variables |= variables
        group.black_boxes |= calls
    ordered = [groups[key] for key in sorted(groups, key=lambda key: key[:3])]
    return [_link_black_boxes(group, ordered) for group in ordered]


def _link_black_boxes(group: TermGroup, groups: list[TermGroup]) -> TermGroup:
    """Call each black box once in an evaluation, even if several groups need its results."""
    linked, calls = [group], group.black_boxes
    for _ in groups if calls else ():  # enough rounds for the longest chain of links
        linked = [other for other in groups if other.black_boxes & calls]
        calls = calls.union(*(other.black_boxes for other in linked))

    earlier = groups[: [other is group for other in groups].index(True)]
    fgraph = copy_graph([term.tensor for term in group.terms])
    for node in fgraph.toposort():
        if any(node.op in other.black_boxes for other in earlier):
            cached = CachedCall(node.op).make_node(*node.inputs)
            fgraph.replace_all(list(zip(node.outputs, cached.outputs, strict=True)))
    variables = frozenset().union(*(other.variables for other in linked))
    return replace(group, variables=variables, outputs=stabilize_graph(fgraph.outputs))
