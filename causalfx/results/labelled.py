"""Copies of a result's parts that speak in the user's labels. They serve only to be shown."""

from dataclasses import replace
from typing import Any

from causalfx.formula.design import Description
from causalfx.formula.encoder import Encoder, Levels
from causalfx.formula.treatment import Treatment
from causalfx.report.labels import Labels
from causalfx.results.curve.fitted import Fitted


def _treatment(own: Treatment, labels: Labels) -> Treatment:
    transform = own.transform and replace(own.transform, label=labels(own.transform.label))
    crossed = tuple(_treatment(each, labels) for each in own.crossed)
    return replace(own, name=labels(own.name), transform=transform, crossed=crossed)


def _encoder(own: Encoder, labels: Labels) -> Encoder:
    def renamed(variable: Any) -> Any:
        return variable and replace(variable, column=labels(variable.column))

    kinds = {labels(column): kind for column, kind in own.levels.reader.kinds.items()}
    levels = {renamed(variable): known for variable, known in own.levels.labels.items()}
    return replace(
        own,
        levels=Levels(replace(own.levels.reader, kinds=kinds), levels),
        splitters=tuple(map(renamed, own.splitters)),
        clusters=tuple(map(renamed, own.clusters)),
        absorbed=tuple(map(renamed, own.absorbed)),
        weights=renamed(own.weights),
        strata=renamed(own.strata),
        by=renamed(own.by),
    )


def description(about: Description, labels: Labels) -> Description:
    return replace(
        about,
        outcome=labels(about.outcome),
        treatments=tuple(_treatment(each, labels) for each in about.treatments),
        adjusted=tuple(map(labels, about.adjusted)),
        extra_dose_terms=tuple(map(labels, about.extra_dose_terms)),
        encoder=_encoder(about.encoder, labels),
        reasons=labels(about.reasons),
        incomplete=labels(about.incomplete),
    )


def curve(fit: Fitted, labels: Labels) -> Fitted:
    treatments = tuple(_treatment(each, labels) for each in fit.doses.treatments)
    context = labels(fit.doses.context)
    return replace(fit, doses=replace(fit.doses, treatments=treatments, context=context))
