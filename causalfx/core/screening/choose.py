"""The order in which features are chosen."""

from causalfx.core.dose_basis import DoseBasis
from causalfx.core.features import Features, Steps
from causalfx.core.screening.detail import Detail
from causalfx.core.screening.modifiers import add_modifiers, add_scaling
from causalfx.core.screening.screen import Screen
from causalfx.rows import Sample


def choose_features(sample: Sample, doses: DoseBasis, steps: Steps | None = None) -> Features:
    """`steps` are groups whose effects are thought to differ."""
    screen = Screen(sample, doses)
    if len(screen.draft.values):
        screen.add_curves()
        screen.add_indices()
        Detail(screen).add()
        if len(screen.slopes):
            add_modifiers(screen)
        if len(screen.dose_bends):
            add_scaling(screen)
    if steps is not None:
        groups = screen.draft.add(steps, "steps")
        screen.draft.cross(groups, screen.slopes, "chosen modifier:steps")
    return screen.draft.features()
