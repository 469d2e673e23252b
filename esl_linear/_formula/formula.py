"""Expand patsy's parse tree into terms.

The rules and the order of terms are patsy's. Walking the tree here adds ``.``, takes long sums
in linear time, stops at the limit on terms, and catches spellings that patsy reads silently.
"""

from __future__ import annotations

import keyword
import math
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import NamedTuple

from patsy.infix_parser import ParseNode

from esl_linear._checks import warn
from esl_linear._formula import syntax
from esl_linear._formula.special_terms import (
    absorbed_factors,
    error_term,
    grouping_name,
    instrumented_part,
)
from esl_linear._formula.syntax import (
    MAX_DEPTH,
    MAX_TERMS,
    Variable,
    depth_of,
    find_bar,
    formula_error,
    free_names,
    quoted_name,
    syntax_tree,
)
from esl_linear.errors import EslLinearError

Term = tuple[str, ...]  # the names of the variables that it multiplies


class _DottedVariables(Mapping[str, Variable]):
    """Variables by name. Those that only "." brought in are made when they are asked for."""

    def __init__(self, written: dict[str, Variable | None], dot: syntax.Span) -> None:
        self.written = written  # None for a column of the "."
        self.dot = dot

    def __getitem__(self, name: str) -> Variable:
        return self.written[name] or Variable(name, f"Q({name!r})", self.dot, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def __len__(self) -> int:
        return len(self.written)


@dataclass(frozen=True)
class Formula:
    """A formula with its operators expanded."""

    text: str
    response: Variable
    variables: Mapping[str, Variable]  # those that the terms use
    terms: tuple[Term, ...]
    intercept: bool
    dotted: tuple[str, ...] = ()  # the columns that entered through "."
    absorbed: tuple[tuple[str, ...], ...] = ()  # the columns of each fixed effect after the |
    endogenous: tuple[Term, ...] = ()  # among the terms
    instruments: tuple[Term, ...] = ()  # the last of the terms, which have no coefficients
    strata: tuple[tuple[str, ...], ...] = ()  # the columns of each term in Error(), coarsest first

    def all_variables(self, response: bool = True) -> list[Variable]:
        """The response, if it is wanted, and then the variables of the terms."""
        return ([self.response] if response else []) + list(self.variables.values())

    @cached_property
    def expressions(self) -> list[Variable]:
        """The variables of the terms that are more than a column under its own name."""
        variables = self.variables
        written = variables.written if isinstance(variables, _DottedVariables) else variables
        return [v for v in filter(None, written.values()) if v.column != v.name]

    @cached_property
    def bare_columns(self) -> list[str]:
        """The names of the other variables of the terms, each of which is a column's."""
        names = {variable.name for variable in self.expressions}
        return list(filterfalse(names.__contains__, self.variables))

    @property
    def absorbed_columns(self) -> list[str]:
        """The columns of the fixed effects, which are written after the |."""
        return list(dict.fromkeys(column for factor in self.absorbed for column in factor))

    def with_terms(self, terms: Iterable[Term]) -> Formula:
        """Return the formula with only some of its terms, and its text written afresh."""
        terms = tuple(terms)
        written = [":".join(self.variables[name].source for name in term) for term in terms]
        right = " + ".join(written if self.intercept else ["0", *written]) or "1"
        text = f"{self.response.source} ~ {right}"
        if self.absorbed:
            text += " | " + " + ".join(":".join(map(syntax.spelling, f)) for f in self.absorbed)
        variables = {}
        start = len(self.response.source)
        for name in dict.fromkeys(name for term in terms for name in term):
            old = self.variables[name]
            start = text.find(old.source, start)  # they first appear in this order
            variables[name] = Variable(name, old.code, (start, start + len(old.source)), old.column)
        return Formula(text, self.response, variables, terms, self.intercept, (), self.absorbed)


def parse(
    text: str,
    columns: Collection[str],
    reserved: Collection[str],
    several: Callable[[Variable], list[Variable]] | None = None,
) -> tuple[Formula, list[Variable]]:
    """The expanded formula, and the variables that it mentions only to remove them.

    ``several`` gives the variables that one stands for, as a range of lags does.
    """
    text = syntax.tidy(text)
    bar = find_bar(text)
    part = instrumented_part(text) if text.count("~") > 1 else None
    end = part[0] if part else len(text)
    try:
        tree = syntax.parse_tree(text, columns, bar)
        absorbs = bar is not None and bar < end
        factors, spans = absorbed_factors(text, bar or 0, end, columns) if absorbs else ((), {})
        expander = _Expander(text, columns, [*reserved, *spans])
        expander.several = several or expander.several
        formula, removed = expander.formula(tree, absorbs, part)
    except EslLinearError:
        syntax.refuse_unquoted(text, filter(keyword.iskeyword, columns))
        raise
    if (response := formula.response.column) in spans:
        message = f"The response {response} is also absorbed. Remove it after the |."
        raise formula_error(text, spans[response], message)
    return replace(formula, absorbed=factors), removed


def column_named(name: str, columns: Collection[str]) -> str | None:
    """The column that a name refers to. Python reads names in NFKC form: µ becomes μ."""
    if name in columns:
        return name
    unusual = (column for column in columns if not column.isascii())
    return next((c for c in unusual if unicodedata.normalize("NFKC", c) == name), None)


@dataclass
class _TermSum:
    """The terms of a sum, keyed by their sorted variables so that a:b and b:a are one."""

    terms: dict[Term, Term] = field(default_factory=dict)
    intercept: bool | None = None  # None if the formula has not said

    @classmethod
    def of(cls, terms: Iterable[Term]) -> _TermSum:
        """Return the sum of these terms. Of two spellings of a term, the first is kept."""
        total = cls()
        for term in terms:
            total.terms.setdefault(tuple(sorted(term)), term)
        return total


class _Part(NamedTuple):
    """A part of a formula: its node in the parse tree, and the terms that it expands to."""

    node: ParseNode
    expanded: _TermSum


class _Expander:
    """Walks the parse tree of one formula, and collects its variables and terms.

    ``reserved`` holds the columns that "." must leave out, such as the response and the weights.
    """

    def __init__(self, text: str, columns: Collection[str], reserved: Collection[str]) -> None:
        self.text = text
        self.columns = columns
        self.reserved = set(reserved)
        self.known: dict[str, Variable] = {}  # by column or code, so that x is Q("x")
        self.dotted: list[str] = []  # the names of the variables that "." stands for
        self.unwritten: dict[str, None] = {}  # those of them that were not written before it
        self.dot = (0, 0)  # where it stands
        self.useless_subtractions: list[_Part] = []  # those that removed nothing
        self.several: Callable[[Variable], list[Variable]] = lambda variable: [variable]
        self.error_term: ParseNode | None = None

    def formula(
        self, tree: ParseNode, absorbs: bool, part: tuple[int, int] | None
    ) -> tuple[Formula, list[Variable]]:
        """Return the expanded formula, and the variables that it mentions only to remove them.

        ``absorbs`` says whether it has fixed effects. ``part`` gives the positions of the | and the
        ~ of ``| x ~ z``, if it has instruments.
        """
        response = self._response(tree.args[0])
        sides = (
            [self._instrument_side(*span) for span in (part, (part[1], len(self.text)))]
            if part
            else []
        )
        self.error_term = error_term(self.text, tree.args[1]) if "Error" in self.text else None
        strata = self._strata(self.error_term) if self.error_term else ()
        right = self._expand(tree.args[1], 0)
        endogenous, instruments = (
            self._endogenous_and_instruments(right, *sides) if sides else ((), ())
        )
        if absorbs:  # the absorbed factors span the constant
            right.intercept = True
        terms = (*right.terms.values(), *endogenous, *instruments)
        by_name = {variable.name: variable for variable in self.known.values()}
        hiding = any(name in self.unwritten and v.column != name for name, v in by_name.items())
        if hiding or len(by_name) < len(self.known):
            raise self._error(tree, "A column has the same name as a term. Rename the column.")
        used: dict[str, Variable | None] = dict.fromkeys(chain.from_iterable(terms))
        used.update({name: variable for name, variable in by_name.items() if name in used})
        if response.name in used:
            start = self.text.rfind(response.source, tree.args[1].origin.start)
            span = (start, start + len(response.source)) if start > 0 else response.span
            message = f"The response {response.name} is also a predictor. Remove it on the right."
            raise formula_error(self.text, span, message)
        if not terms and right.intercept is False:
            raise self._error(
                tree.args[1], "The model has no terms. For a mean alone, write y ~ 1."
            )
        dotted = tuple(filter(used.__contains__, self.dotted))
        removed = [v for name, v in by_name.items() if name not in used and v is not response]
        self._warn_of_useless_subtractions(
            _DottedVariables({**self.unwritten, **by_name}, self.dot)
        )
        variables = _DottedVariables(used, self.dot)
        intercept = right.intercept is not False
        roles = {"endogenous": endogenous, "instruments": instruments, "strata": strata}
        return Formula(
            self.text, response, variables, terms, intercept, dotted, (), **roles
        ), removed

    def _strata(self, node: ParseNode) -> tuple[tuple[str, ...], ...]:
        """Return the columns of each term in ``Error(...)``. "." leaves out the first term's."""
        start = self.text.index("(", node.origin.start) + 1
        end = node.origin.end - 1
        inner = _Expander(self.text, self.columns, ())
        terms = []
        if self.text[start:end].strip():
            tree = syntax.parse_tree(self.text, self.columns, end, start)
            terms = sorted(inner._expand(tree.args[1], 0).terms.values(), key=len)
        names = {variable.name: grouping_name(variable) for variable in inner.known.values()}
        if not terms or inner.dotted or None in names.values():
            raise self._error(
                node, "Error takes columns, as in Error(block/plot) or Error(subject)."
            )
        strata = tuple(tuple(str(names[name]) for name in term) for term in terms)
        self.reserved.add(strata[0][-1])
        return strata

    def _instrument_side(self, before: int, end: int) -> _Part:
        """Return the side of ``x ~ z`` between two positions, and keep it out of "."."""
        node = syntax.parse_tree(self.text, self.columns, end, before + 1).args[1]
        side = self._expand(node, 0)
        if not side.terms or self.dotted:
            raise self._error(node, "Name each endogenous term and instrument, as in x ~ z1 + z2.")
        self.reserved.update(variable.column or "" for variable in self.known.values())
        return _Part(node, side)

    def _endogenous_and_instruments(
        self, controls: _TermSum, left: _Part, right: _Part
    ) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
        """Return the endogenous terms of ``left ~ right``, and its excluded instruments."""
        for key, term in left.expanded.terms.items():
            if key in controls.terms or key in right.expanded.terms:
                role = "a control before the |" if key in controls.terms else "its own instrument"
                message = f"{':'.join(term)} is endogenous, and also {role}. Keep one of the two."
                raise self._error(left.node, message)
        excluded = tuple(
            term for key, term in right.expanded.terms.items() if key not in controls.terms
        )
        if not excluded:
            message = "An instrument must be left out of the controls. Remove it before the |."
            raise self._error(right.node, message)
        return tuple(left.expanded.terms.values()), excluded

    def _warn_of_useless_subtractions(self, variables: Mapping[str, Variable]) -> None:
        """Warn of each ``- term`` that removed nothing, which is usually a slip."""
        for node, subtracted in self.useless_subtractions:
            read = {
                name
                for variable in (variables[n] for term in subtracted.terms for n in term)
                for name in ([variable.column] if variable.column else free_names(variable.tree)[0])
            }
            # An unknown name is about to be an error, and ". - weights" is merely redundant.
            if all(name in self.columns for name in read) and not read <= self.reserved:
                message = (
                    f"Subtracting {self._source(node)} does nothing, as no such term comes before "
                    "it. Spell the term as it was added. For a difference write I(a - b)."
                )
                warn(str(self._error(node, message)))

    def _response(self, node: ParseNode) -> Variable:
        """Return the variable on the left of the ~, and keep its columns out of "."."""
        if node.type == "~":
            raise self._error(node.token, "A formula has one ~. Remove the others.")
        self._refuse_numbered_column(node)
        if node.type != "PYTHON_EXPR" or node.token.extra == ".":
            raise self._error(
                node,
                f"The response must be one variable. For arithmetic write I({self._source(node)}).",
            )
        response = self._register(self._variable(node))
        names = [response.column] if response.column else free_names(response.tree)[0]
        self.reserved.update(column_named(name, self.columns) or name for name in names)
        return response

    def _expand(self, node: ParseNode, depth: int) -> _TermSum:
        """Return the terms that a node stands for. ``depth`` is how deeply the node is nested."""
        if depth > MAX_DEPTH:
            raise syntax.too_deep(self.text, self._span(node))
        steps = []  # a + b + c + ... leans left, and may be thousands long
        while len(node.args) == 2:
            steps.append(node)
            node = node.args[0]
        total = self._expand_operand(node, depth)
        for step in reversed(steps):
            total = self._apply_operator(step, total, depth)
        return total

    def _expand_operand(self, node: ParseNode, depth: int) -> _TermSum:
        """Return the terms of a node that is not a binary operation: a variable, 0, 1 or a sign."""
        kind = node.type
        if node is self.error_term:
            return _TermSum()
        if kind in ("ZERO", "ONE"):
            return _TermSum(intercept=kind == "ONE")
        if kind == "PYTHON_EXPR":
            names = (
                self._expand_dot(node) if node.token.extra == "." else self._variable_names(node)
            )
            terms = list(zip(names))
            return self._add_terms(node, _TermSum(), _TermSum(dict(zip(terms, terms))))
        if kind == "+":
            return self._expand(node.args[0], depth + 1)
        if kind == "-" and node.args[0].type in ("ZERO", "ONE"):
            return _TermSum(intercept=node.args[0].type == "ZERO")
        if kind == "~":
            raise self._error(node.token, "A formula has one ~. To negate a condition write I(~x).")
        if kind == "NUMBER":
            self._refuse_numbered_column(node)
            raise self._error(node, "A number is not a term. Put arithmetic in I(...): I(2 * x).")
        raise self._arithmetic_error(node)

    def _apply_operator(self, node: ParseNode, left: _TermSum, depth: int) -> _TermSum:
        """Return the terms of a binary operation. It may change ``left``, its left side."""
        operator = node.type
        operand = node.args[1]
        if operator == "~":
            raise self._error(node.token, "A formula has one ~. Remove the others.")
        if operator == "**":
            return self._power(node, left)
        if operand.type == "NUMBER" and operator not in "+-":
            self._refuse_numbered_column(operand)
            raise self._arithmetic_error(node)
        right = self._expand(operand, depth + 1)
        if operator == "+":
            # patsy 1.0 ignores "+ -1", which both its manual and R take to remove the intercept.
            if right.intercept or operand.type == "ZERO" or _is_negated(operand):
                left.intercept = right.intercept
            return self._add_terms(node, left, right)
        if operator == "-":
            if right.intercept or operand.type == "ZERO":
                left.intercept = not right.intercept
            removed = [left.terms.pop(key) for key in right.terms if key in left.terms]
            if right.terms and not removed:
                self.useless_subtractions.append(_Part(operand, right))
            return left
        return self._cross(node, left, right)

    def _cross(self, node: ParseNode, left: _TermSum, right: _TermSum) -> _TermSum:
        """Return the terms of ``left * right``, ``left / right`` or ``left : right``."""
        squared = all(arg.type == "PYTHON_EXPR" for arg in node.args) and len(left.terms) == 1
        if squared and left.terms == right.terms and node.type != "/":
            raise self._self_crossing_error(node, "2")
        if left.intercept or right.intercept or "ZERO" in (arg.type for arg in node.args):
            raise self._arithmetic_error(node)
        first = list(left.terms.values())
        second = list(right.terms.values())
        kept = {"*": first + second, "/": first, ":": []}[node.type]
        if node.type == "/":
            first = [tuple(dict.fromkeys(name for term in first for name in term))]
        products = self._products(node, first, second)
        return self._add_terms(node, _TermSum.of(kept), _TermSum.of(products))

    def _products(self, node: ParseNode, left: list[Term], right: list[Term]) -> Iterable[Term]:
        """Return the interaction of each term on the left with each on the right."""
        # Only a shared variable makes two products equal, and then they seldom repeat ten times.
        shared = not set().union(*left).isdisjoint(set().union(*right))
        count = len(left) * len(right) + (len(left) + len(right)) * (node.type == "*")
        if count > MAX_TERMS * (10 if shared else 1):
            raise syntax.too_many_terms(self.text, self._span(node))
        return (tuple(dict.fromkeys(a + b)) if shared else a + b for a in left for b in right)

    def _power(self, node: ParseNode, left: _TermSum) -> _TermSum:
        """Return the terms of ``(a + b + ...)**k``: all their interactions up to order k."""
        base, exponent = node.args
        digits = self._source(exponent)
        if base.type == "PYTHON_EXPR" and base.token.extra != ".":
            raise self._self_crossing_error(node, digits)
        if left.intercept or not digits.isdecimal() or len(digits) > 9 or int(digits) < 1:
            raise self._arithmetic_error(node)
        first = list(left.terms.values())
        order = min(int(digits), len(first))
        singles = sum(len(term) == 1 for term in first)
        if sum(math.comb(singles, k) for k in range(1, min(order, 20) + 1)) > MAX_TERMS:
            raise syntax.too_many_terms(self.text, self._span(node))
        total = _TermSum(dict(left.terms))
        highest = first
        for _ in range(1, order):
            known = len(total.terms)
            self._add_terms(node, total, _TermSum.of(self._products(node, first, highest)))
            highest = list(total.terms.values())[known:]
        return total

    def _add_terms(self, node: ParseNode, total: _TermSum, more: _TermSum) -> _TermSum:
        """Add to ``total`` the terms that it lacks, and return it. Too many terms are an error."""
        spellings = {key: total.terms[key] for key in more.terms.keys() & total.terms.keys()}
        total.terms.update(more.terms)
        total.terms.update(spellings)
        if len(total.terms) > MAX_TERMS:
            raise syntax.too_many_terms(self.text, self._span(node))
        return total

    def _expand_dot(self, node: ParseNode) -> list[str]:
        """Return the names of the variables for ".": one for each column that is not reserved."""
        columns = list(filterfalse(self.reserved.__contains__, self.columns))
        if len(columns) > MAX_TERMS:
            raise syntax.too_many_terms(self.text, self._span(node))
        if not self.dotted:
            self.dot = self._span(node)
        written = {v.column: v.name for v in self.known.values() if v.column is not None}
        self.unwritten.update(dict.fromkeys(filterfalse(written.__contains__, columns)))
        self.dotted = list(map(written.get, columns, columns))
        return self.dotted

    def _variable_names(self, node: ParseNode) -> list[str]:
        """Return the name of an expression's variable, or several names for a range of lags."""
        variable = self._variable(node)
        found = [variable] if variable.column is not None else self.several(variable)
        return [self._register(each).name for each in found]

    def _variable(self, node: ParseNode) -> Variable:
        """Return the variable that a node spells, or raise an error if it is not valid Python."""
        name = syntax.display_name(self.text, node)
        source = self._source(node)
        if syntax.is_plain_name(name):
            column = column_named(unicodedata.normalize("NFKC", name), self.columns)
            column = name if name in self.columns else column
            return Variable(name, name, self._span(node), column)
        code = f"Q({name!r})" if name in self.columns and keyword.iskeyword(name) else None
        code = code or syntax.as_python(source, self.columns)
        try:
            tree = syntax_tree(code)
        except (RecursionError, MemoryError):
            raise syntax.too_deep(self.text, self._span(node)) from None
        except (SyntaxError, ValueError):
            raise self._error(node, _explain_not_python(source)) from None
        if depth_of(tree) > MAX_DEPTH:
            raise syntax.too_deep(self.text, self._span(node))
        column = quoted_name(tree)
        if column is not None and source.startswith("`"):
            name = column
        column = column if column in self.columns else None
        return Variable(name, code, self._span(node), column)

    def _register(self, variable: Variable) -> Variable:
        """Record a variable, and return the first spelling that the formula has of it."""
        if variable.column is None:
            return self.known.setdefault(syntax.as_python(variable.name), variable)
        code = f"Q({variable.column!r})"
        if variable.column in self.unwritten:
            variable = Variable(variable.column, code, self.dot, variable.column)
        return self.known.setdefault(code, variable)

    def _refuse_numbered_column(self, node: ParseNode) -> None:
        """Raise an error that asks for quotes, if the node is a number that names a column."""
        if node.type in ("NUMBER", "ZERO", "ONE") and (name := self._source(node)) in self.columns:
            raise self._error(node, f"A column named by a number needs quotes. Write `{name}`.")

    def _self_crossing_error(self, node: ParseNode, exponent: str) -> EslLinearError:
        """Return the error for ``x*x`` or ``x**2``, which in a formula is just x."""
        base = self._source(node.args[0])
        return self._error(
            node,
            f"In a formula {self._source(node)} means {base} crossed with itself, which is just "
            f"{base}. For the power write I({base}**{exponent}).",
        )

    def _arithmetic_error(self, node: ParseNode) -> EslLinearError:
        """Return the error for arithmetic that should be inside I(...)."""
        message = "This is not a term. For arithmetic write I({})."
        return self._error(node, message.format(self._source(node)))

    def _span(self, node: ParseNode) -> syntax.Span:
        """Return where a node starts and ends in the formula."""
        return node.origin.start, node.origin.end

    def _source(self, node: ParseNode) -> str:
        """Return the text of the formula that a node covers."""
        return self.text[slice(*self._span(node))]

    def _error(self, node: ParseNode, message: str) -> EslLinearError:
        """Return an error that shows the formula with a caret under the node."""
        return formula_error(self.text, self._span(node), message)


def _is_negated(node: ParseNode) -> bool:
    """Return whether a node is a minus sign with one operand, as in ``-1``."""
    return node.type == "-" and len(node.args) == 1


def _explain_not_python(source: str) -> str:
    """Return the message, with its remedy, for a variable that is not a Python expression."""
    if remedy := syntax.in_place_of_r(source):
        return remedy
    words = source.split()
    if len(words) > 1 and all(map(str.isidentifier, words)):
        return (
            f"An operator is missing. Write {' + '.join(words)} for separate terms, "
            f"or `{source}` for one column."
        )
    return f"This is not a Python expression. If it is a column's name, write `{source}`."
