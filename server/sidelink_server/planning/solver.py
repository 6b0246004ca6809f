"""Linear programmes, solved by HiGHS."""

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, sparray

from sidelink_server.planning.plan import Floats


class Unsolved(Exception):
    """The solver found no optimum, as when a scenario's figures span too many orders of magnitude."""


def minimise(
    cost: Floats,
    bounds: tuple[ArrayLike, ArrayLike],
    rows: sparray | Floats,
    limits: Floats,
    equalities: int = 0,
    method: str = "choose",
) -> Floats:
    """The x within `bounds` with the least cost @ x, where rows @ x <= limits. The first rows hold with equality."""
    matrix, programme = csc_array(rows), highspy.HighsLp()
    programme.num_row_, programme.num_col_ = matrix.shape
    programme.col_cost_ = cost
    programme.col_lower_, programme.col_upper_ = (np.broadcast_to(bound, len(cost)) for bound in bounds)
    programme.row_lower_, programme.row_upper_ = np.where(np.arange(len(limits)) < equalities, limits, -np.inf), limits
    columns = programme.a_matrix_
    columns.start_, columns.index_, columns.value_ = matrix.indptr, matrix.indices, matrix.data
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("solver", method)
    highs.passModel(programme)
    highs.run()
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise Unsolved
    return np.array(highs.getSolution().col_value)
