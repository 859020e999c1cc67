"""A browser: follows the URL's redirects, with cookies, to wherever they end."""

import sys
from urllib.request import HTTPCookieProcessor, build_opener

build_opener(HTTPCookieProcessor()).open(sys.argv[1]).read()
