"""Reads the charts of a report's page."""

import base64
import re
from xml.etree import ElementTree


def charts(page):
    """Gives the set of texts in each chart."""
    pictures = (ElementTree.fromstring(base64.b64decode(found)) for found in re.findall('base64,([^"]+)', page))
    return [{text.text for text in picture.iterfind(".//{*}text")} for picture in pictures]
