"""A model whose replies are kept in a folder, so that a benchmark that is run again goes on where it stopped."""

import hashlib
import json
from collections import Counter
from contextlib import contextmanager

from onward.config.settings import ModelSettings
from onward.journal.records import Message, Reply, Usage
from onward.models.providers import open_model
from onward.progress import Progress


class SavedReplies:
    def __init__(self, model, folder):
        self._model, self._folder, self.info, self.spent = model, folder, model.info, Counter()
        folder.mkdir(parents=True, exist_ok=True)

    def reply(self, request):
        prompt = [[each.role, each.text] for each in request.messages]
        path = self._folder / f"{hashlib.sha256(json.dumps(prompt).encode()).hexdigest()[:16]}.json"
        if not path.exists():
            reply = self._model.reply(request)
            tokens = {"tokens in": reply.usage.input_tokens, "tokens out": reply.usage.output_tokens}
            path.with_suffix(".part").write_text(json.dumps({"prompt": prompt, "text": reply.message.text} | tokens))
            path.with_suffix(".part").rename(path)
        saved = json.loads(path.read_text())
        self.spent.update({"requests": 1, "tokens in": saved["tokens in"], "tokens out": saved["tokens out"]})
        return Reply(Message("assistant", saved["text"]), Usage(saved["tokens in"], output_tokens=saved["tokens out"]))


@contextmanager
def saved_model(name, base_url, folder):
    settings = ModelSettings(model=name, base_url=base_url, model_options={"timeout": 3600})
    with open_model(settings, 128_000, Progress()) as model:
        yield SavedReplies(model, folder)
