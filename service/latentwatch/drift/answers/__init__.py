"""The kind `answers`.

`intake` gives each summary its request and app, `rates` counts symptoms in windows, `usual` says what to expect,
`rises` weighs the two, and `detector` finds and follows the incidents that `explanation` puts in words.
"""

from latentwatch.drift.answers.detector import AnswersDetector

__all__ = ["AnswersDetector"]
