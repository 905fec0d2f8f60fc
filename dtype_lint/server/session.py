"""The open documents, and which of them must be checked again after a change."""

import ast
import os
from collections.abc import Callable
from pathlib import Path

from dtype_lint.lint import collector, flake8_settings
from dtype_lint.lint.baseline import BaselineFilter
from dtype_lint.lint.engine import Engine, FileJob, describe, not_checked
from dtype_lint.lint.failures import explain_failure
from dtype_lint.lint.inspection import Inferred
from dtype_lint.lint.line_length import configured_line_length
from dtype_lint.lint.settings import Overrides, Policy, Settings, SettingsFinder
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.model.findings import Finding
from dtype_lint.server.disk import MemoryShelf, ProjectStamps, WatchedWorkspace
from dtype_lint.server.documents import Document, Parsed, Result
from dtype_lint.source.python import Source, SourceError

# Each keystroke in an import names new paths. Past this many, start again with those in use.
_MOST_WATCHED = 2000


class Session:
    """`complain` shows the user what is wrong with a settings file or a baseline."""

    def __init__(self, complain: Callable[[str], None]) -> None:
        self.documents: dict[str, Document] = {}  # By path.
        self._complain = complain
        self._workspace = WatchedWorkspace()
        self._edited: dict[Document, None] = {}  # Their text has not been parsed yet.
        self._unpublished: dict[Document, None] = {}  # The last goes first.
        self._settings: dict[Document, Settings] = {}  # The latest that could be read.
        self._shelf = MemoryShelf()
        self.reload()

    def reload(self) -> None:
        """Forget all that was read from the disk."""
        self._workspace.stamps.clear()
        self._engine = Engine(self._workspace)
        self._complaints: set[str] = set()
        self._read_settings()
        for document in self.documents.values():
            self._invalidate(document)

    def _read_settings(self) -> None:
        self._project = ProjectStamps()
        self._finder = SettingsFinder(on_read=self._project.watch, shelf=self._shelf)
        self._baselines = BaselineFilter(self._finder)

    def saved(self) -> None:
        """A project's source is among its settings, as it shows how the project runs."""
        self._read_settings()
        for document in self.documents.values():
            if document.result and document.result.policy != self._policy(document):
                self._invalidate(document)

    def open(self, document: Document) -> None:
        if replaced := self.documents.get(document.path):
            self.close(replaced)
        self.documents[document.path] = document
        self.edited(document)

    def edited(self, document: Document) -> None:
        self._edited[document] = None
        self._unpublished.pop(document, None)
        self._unpublished[document] = None

    def close(self, document: Document) -> None:
        del self.documents[document.path]
        for each in (self._edited, self._unpublished, self._settings):
            each.pop(document, None)
        self._workspace.drop_buffer(document.path)
        self._replace(document.path, changes_imports=not os.path.exists(document.path))

    def next_to_publish(self) -> Document | None:
        """Check one document whose findings the editor does not have, and return it."""
        self._catch_up()
        if not self._unpublished:
            return None
        document, _ = self._unpublished.popitem()
        document.result = document.result or self._check(document)
        return document

    def result(self, document: Document) -> Result:
        self._catch_up()
        document.result = document.result or self._check(document)
        return document.result

    def inferred(self, document: Document) -> list[Inferred]:
        result = self.result(document)
        if result.inferred is None and document.parsed:
            result.inferred = []  # A failure has its diagnostic, and is not worth trying again.
            with collector.paused():
                result.inferred = self._engine.inferred(*document.parsed, result.policy)
        return result.inferred or []

    def fixed(self, document: Document, parsed: Parsed) -> Source:
        """Return the document as `--fix` would leave it."""
        from dtype_lint.lint.fixing import FixLoop

        result = self.result(document)

        def check(source: Source, tree: ast.Module) -> list[Finding]:
            return self._engine.findings(source, result.policy, tree)

        if result.fixed is None:
            excused = {(each.code, each.line) for each in result.accepted}
            loop = FixLoop(check, False, excused, self.line_length(document))
            findings = [finding for _, finding in result.shown if finding]
            with collector.paused():
                result.fixed = loop.run(parsed.source, findings).source
        return result.fixed

    def line_length(self, document: Document) -> int | None:
        configured_line_length.cache_clear()
        return self._finder.line_length(document.path)

    def _catch_up(self) -> None:
        workspace = self._workspace
        in_use = sum(len(each.dependencies) for each in self.documents.values())
        if workspace.has_changed() or len(workspace.stamps) > in_use + _MOST_WATCHED:
            self.reload()
        elif self._project.has_changed():
            self.saved()
        while self._edited:
            document, _ = self._edited.popitem()
            with collector.paused():
                if not document.parse():
                    continue
            document.result, path = None, document.path
            if document.parsed:
                is_new = not (path in workspace.buffers or os.path.exists(path))
                workspace.buffers[path] = document.parsed.source
                self._replace(path, changes_imports=is_new)

    def _replace(self, path: str, changes_imports: bool) -> None:
        """Take note that a path has other content. If it came or went, imports lead elsewhere."""
        if changes_imports:
            self._engine = Engine(self._workspace)
        self._engine.forget(path)
        for document in self.documents.values():
            if path in document.dependencies:
                self._invalidate(document)

    def _invalidate(self, document: Document) -> None:
        document.result = None
        if document not in self._unpublished:  # It waits for those that the user is editing.
            self._unpublished = {document: None} | self._unpublished

    def _check(self, document: Document) -> Result:
        """Whatever goes wrong is this document's diagnostic."""
        result = Result(self._policy(document))
        if self._settings[document].is_excluded(document.path):
            return result
        job, source = FileJob(document.path, result.policy), None
        pairs: list[tuple[Diagnostic, Finding | None]]
        try:
            if document.parsed is None:
                text = document.by_cell().get(None)
                source = Source(document.path, b"", text.content if text else "")
                raise document.fault or SourceError("the file cannot be parsed")
            source, tree = document.parsed
            with collector.paused():
                findings, document.dependencies = self._engine.check(source, tree, result.policy)
            pairs = list(zip(describe(source, findings, self._workspace), findings, strict=True))
        except Exception as error:
            fault = error if isinstance(error, SourceError) else SourceError(explain_failure(error))
            pairs = [(each, None) for each in not_checked(job, fault, source).diagnostics]
        new = set(self._not_accepted([diagnostic for diagnostic, _ in pairs]))
        result.shown = [pair for pair in pairs if pair[0] in new]
        result.accepted = [finding for each, finding in pairs if finding and each not in new]
        return result

    def _policy(self, document: Document) -> Policy:
        """While the settings cannot be read, keep to those that last could."""
        for folder in Path(document.path).parents:
            for name in ("pyproject.toml", *flake8_settings.FILE_NAMES):
                self._workspace.watch(str(folder / name))
        try:
            self._settings[document] = self._finder.for_file(document.path)
        except UsageError as error:
            self._complain_once(error)
            if document not in self._settings:
                defaults = SettingsFinder(Overrides(isolated=True))
                self._settings[document] = defaults.for_file(document.path)
        settings = self._settings[document]
        if settings.baseline:
            self._workspace.watch(settings.baseline)
        return settings.policy_for(document.path)

    def _not_accepted(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        try:
            return self._baselines(diagnostics)
        except UsageError as error:
            self._complain_once(error)
            return diagnostics

    def _complain_once(self, error: UsageError) -> None:
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            self._complain(f"dtype-lint: {error}")
