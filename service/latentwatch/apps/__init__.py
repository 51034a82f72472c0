"""Apps: the requests that share a system prompt, template or tool list, or a name that the caller gave."""

from latentwatch.apps.app import MAX_APPS, App, Match, Prompt, Prompted
from latentwatch.apps.finding import find_apps
from latentwatch.apps.index import AppIndex
from latentwatch.apps.newcomers import Newcomer, Newcomers

__all__ = ["MAX_APPS", "App", "AppIndex", "Match", "Newcomer", "Newcomers", "Prompt", "Prompted", "find_apps"]
