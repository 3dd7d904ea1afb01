"""Fits to several imputations of the same rows, as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from causalfx.core.inference.estimates import Estimates, rubins_rules
from causalfx.data.rows import Array
from causalfx.results.curve.fitted import Fitted


@dataclass(frozen=True)
class Pooled(Fitted):
    """Estimates follow Rubin's rules. The models and the doses are the first imputation's."""

    members: tuple[Fitted, ...]

    @staticmethod
    def of(members: Sequence[Fitted]) -> Fitted:
        return Pooled(**vars(members[0]), members=tuple(members)) if members[1:] else members[0]

    @property
    def imputations(self) -> tuple[Fitted, ...]:
        return self.members

    def _pooled(self, estimate: Callable[[Fitted], Estimates]) -> Estimates:
        return rubins_rules(list(map(estimate, self.members)))

    def on_link_scale(self, doses: Array, *, for_test: bool = False) -> Estimates:
        means = self._pooled(
            lambda fit: fit.on_link_scale(doses, for_test=for_test).through(fit.curve.family)
        )
        family = self.curve.family
        return means.mapped(family.link(means.value), 1 / family.variance(means.value))

    def slopes(self, doses: Array, column: int, *, as_treated: bool = False) -> Estimates:
        return self._pooled(lambda fit: fit.slopes(doses, column, as_treated=as_treated))

    def average_slopes(self, *, as_treated: bool = False) -> Estimates:
        return self._pooled(lambda fit: fit.average_slopes(as_treated=as_treated))

    def average_effects(self) -> Estimates:
        return self._pooled(lambda fit: fit.average_effects())
