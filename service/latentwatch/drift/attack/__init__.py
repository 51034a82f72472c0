"""The kind `attack`.

`matching` scores each request, in the app that `early_apps` gives it while there is no baseline. `counts` keeps each
app's matches and knows how many are usual, `rates` tests them for a rise, and `detector` follows the incidents.
"""

from latentwatch.drift.attack.detector import AttackDetector, is_of_a_shape

__all__ = ["AttackDetector", "is_of_a_shape"]
