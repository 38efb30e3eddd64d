"""What the server works out from its root data in each round, and the attackers' estimate of it."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ..geometry.class_roots import ClassRoots
from ..rules.base import RootView
from .clients import Clients, Cohort
from .draws import Moment
from .state import Kept


def root_views(
    clients: Clients, kept: dict[str, Kept], stepped: Callable[[Tensor], Tensor]
) -> tuple[RootView, RootView | None, dict[str, Kept]]:
    """What the server has, what the attackers take it to be, and what the groups behind those keep now.

    Only the groups in `kept` train. `stepped` gives the model after each of some aggregates.
    """
    federation, after = clients.federation, {}

    def trained(group: str) -> Tensor:
        rows, after[group] = clients.updates(Cohort(group, len(federation.groups[group])), kept[group])
        return rows

    def view(group: str, samples: str) -> RootView:
        def losses(aggregates: Tensor) -> Tensor:
            return federation.network.losses(
                stepped(aggregates), *clients.draws.samples(samples), clients.buffers
            )

        root, class_roots = trained(group)[0] if group in kept else None, None
        if f"{group}_classes" in kept:
            rows = trained(f"{group}_classes")
            class_roots = ClassRoots(rows, clients.draws.lasting(_class_shares).to(rows.dtype) @ rows)
        return RootView(root, losses, class_roots)

    if not federation.setting.root_samples:
        return RootView(), None, after
    guess = view("guess", "attackers_samples") if federation.setting.byzantine else None
    return view("server", "root"), guess, after


def _class_shares(moment: Moment) -> np.ndarray:
    return moment.federation.class_shares
