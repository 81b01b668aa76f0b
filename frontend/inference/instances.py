"""Checks an entry and all that it calls, each instantiation once.

As in rustc, a caller sees only its callee's signature. The callee's body is checked afterwards,
once the whole caller has decided the generics.
"""

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.frontend import limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import refers_to_itself
from tilery.frontend.inference.expressions import check_body
from tilery.frontend.inference.facts import Callee, Chain, Instance, in_context
from tilery.frontend.inference.scope import Checker
from tilery.frontend.names import Definition
from tilery.frontend.terms import Term


def infer(entry: Definition, generics: dict[str, Term]) -> Instance:
    """The entry's instance, or a `CompileError` that lists every error found."""
    assert isinstance(entry.item, ast.Function) and entry.item.body
    instances = _Instances()
    instance = Instance(entry, generics, [], terms.UNIT, entry.item.body)
    try:
        instances.check(instance, ((instance, None),), 0)
    except limits.LimitError as error:
        instances.diagnostics += error.diagnostics
    if instances.diagnostics:
        raise CompileError(instances.diagnostics)
    return instance


class _Instances:
    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._known: dict[tuple[object, ...], Instance] = {}
        self._expressions = 0

    def check(self, instance: Instance, chain: Chain, depth: int) -> None:
        def report(error: CompileError) -> None:
            for found in (in_context(each, chain) for each in error.diagnostics):
                if all(found.primary != earlier.primary for earlier in self.diagnostics):
                    self.diagnostics.append(found)
            if len(self.diagnostics) >= limits.MAX_ERRORS:
                raise limits.LimitError([])

        checker = Checker(
            instance, report, lambda callee: self._instantiate(callee, chain, checker.depth), depth
        )
        check_body(checker)
        instance.size = len(instance.types)
        self._expressions += instance.size
        limits.EXPRESSIONS.enforce(self._expressions, instance.definition.item.name.place)
        for callee in checker.callees:
            signature = (*callee.generics.values(), *callee.parameters, callee.result)
            if terms.first_unknown(*signature) or terms.has_error(*signature):
                continue
            if isinstance(callee.target, Definition):
                checker.attempt(lambda callee=callee: self._instantiate(callee, chain, depth))  # type: ignore[misc]
            if callee.instance:
                instance.size += callee.instance.size
                instance.height = max(instance.height, callee.instance.height + 1)
                limits.EXPRESSIONS.enforce(instance.size, callee.place)
                limits.INLINING.enforce(instance.height, callee.place)

    def _instantiate(self, callee: Callee, chain: Chain, depth: int) -> None:
        definition = callee.target
        assert isinstance(definition, Definition)
        item = definition.item
        body = item.body if isinstance(item, ast.Function) else getattr(item, "value", None)
        if body is None and definition.impl is None:
            raise callee.place.unsupported(f"calling the foreign function `{callee.name}`")
        if body is None:
            raise callee.place.error("E0102", f"`{callee.name}` is declared but never defined")
        generics = {name: terms.resolve(term) for name, term in callee.generics.items()}
        *parameters, result = map(terms.resolve, (*callee.parameters, callee.result))
        key = (definition, *generics.values(), *parameters, result)
        instance = self._known.get(key)
        if any(instance is caller for caller, _ in chain):
            raise refers_to_itself(item, callee.place)
        if instance is None:
            limits.INLINING.enforce(len(chain), callee.place)
            limits.INSTANCES.enforce(len(self._known), callee.place)
            instance = self._known[key] = Instance(definition, generics, parameters, result, body)
            self.check(instance, (*chain, (instance, callee.place)), depth)
        callee.instance = instance
