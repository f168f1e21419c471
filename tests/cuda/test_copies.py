"""Those tests of tests/sim/test_copies.py whose kernels only large arrays get, on the GPU."""

import pytest

from tests.sim.test_copies import (
    test_a_narrow_matrix_that_one_tile_could_hold,
    test_bands_are_converted_in_place,
    test_bands_are_widened_and_multiplied,
    test_bands_of_rows_that_share_a_mask,
    test_blocks_along_the_fastest_axis_of_neither_array,
    test_both_results_of_a_matrix_with_one_short_side,
    test_both_results_of_many_rows_of_16,
    test_dense_lines_in_which_a_run_meets_many_scales,
    test_every_code_of_a_narrow_transpose_is_scaled_in_boxes,
    test_low_tiles_of_any_number_of_patches,
    test_short_lines_of_each_number_of_words,
    test_square_blocks_of_a_few_rows_get_tiles_as_low,
    test_tiles_read_past_a_row_only_into_the_array,
    test_tiles_that_go_down_a_wide_matrix,
)
from xkern.testing.suite import device_fixture

pytestmark = pytest.mark.usefixtures("gpu")

device = device_fixture("cuda:0")
