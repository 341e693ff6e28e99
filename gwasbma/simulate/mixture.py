"""Cases and controls whose trait is a mixture of normals."""

import numpy as np
import pandas as pd

from gwasbma.mixture.models import Mixture

#: The model that Duan et al. (2005) chose for the event-related potential ttth4.
DUAN_TTTH4 = Mixture(
    means=np.array([[2.76, 4.09, 6.05], [2.76, 3.52, 4.78]]),
    proportions=np.array([[0.19, 0.77, 0.04], [0.19, 0.52, 0.29]]),
    sd=0.41,
)


def simulate_mixture(
    mixture: Mixture = DUAN_TTTH4,
    *,
    controls: int = 50,
    cases: int = 105,
    male_proportions: tuple[float, float] = (0.22, 0.73),
    female_shift: float = 0.45,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate a quantitative trait in cases and controls. The defaults follow Duan et al. (2005).

    Parameters
    ----------
    mixture
        The means, proportions and standard deviation of the components in each group.
    controls, cases
        The sample counts.
    male_proportions
        The proportions of males among the controls and among the cases.
    female_shift
        The value added to the trait in females.
    seed
        The seed of all random numbers.

    Returns
    -------
    pandas.DataFrame
        `IID`, `status` (1 is a case), `sex` (M or F), `trait` and the true `component` (from 1).
    """
    rng, groups = np.random.default_rng(seed), []
    for status, size in enumerate((controls, cases)):
        female = rng.random(size) >= male_proportions[status]
        components = mixture.draw_components(status, size, rng)
        trait = mixture.draw_values(status, components, rng) + female_shift * female
        columns = {"status": status, "sex": np.where(female, "F", "M"), "trait": trait}
        groups.append(pd.DataFrame(columns | {"component": components + 1}))
    table = pd.concat(groups, ignore_index=True)
    table.insert(0, "IID", [f"P{number}" for number in range(1, len(table) + 1)])
    return table
