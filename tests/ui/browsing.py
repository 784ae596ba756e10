import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from onward.ui.server import opened

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def serving():
    with opened(0) as dashboard:
        thread = threading.Thread(target=dashboard.serve)
        thread.start()
        try:
            yield dashboard.url
        finally:
            dashboard.server.should_exit = True
            thread.join()


@contextmanager
def chromium():
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[only_loopback])
