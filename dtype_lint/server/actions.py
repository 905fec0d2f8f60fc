"""Code actions: each fix, all the safe fixes, and a comment that suppresses a finding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from lsprotocol import types

from dtype_lint.lint.suppression_edits import additions
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import TextEdit
from dtype_lint.model.findings import Finding
from dtype_lint.server.diagnostics import Translator
from dtype_lint.server.documents import Document, Parsed
from dtype_lint.server.session import Session
from dtype_lint.source.differences import edits_between
from dtype_lint.source.python import SourceError

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.dtype-lint"


class Actions:
    def __init__(
        self, session: Session, translator: Translator, client: types.ClientCapabilities
    ) -> None:
        self._session, self._translator = session, translator
        edits = client.workspace and client.workspace.workspace_edit
        self._has_versions = bool(edits and edits.document_changes)
        actions = client.text_document and client.text_document.code_action
        resolves = actions.resolve_support if actions and actions.data_support else None
        self._resolves_edits = bool(resolves and "edit" in resolves.properties)

    def offered(self, document: Document, params: types.CodeActionParams) -> list[types.CodeAction]:
        result, only = self._session.result(document), params.context.only
        parsed = document.parsed
        if parsed is None:
            return []
        actions = []
        if _is_wanted(QUICK_FIX, only):
            actions += self._quick_fixes(document, parsed, params)
        has_safe_fixes = any(each.fix == "safe" for each, _ in result.shown)
        if has_safe_fixes and _is_wanted(FIX_ALL, only):
            action = types.CodeAction("dtype-lint: apply all safe fixes", FIX_ALL)
            action.data = params.text_document.uri
            # Editors ask at each move of the cursor, and this one checks the file several times.
            can_wait = self._resolves_edits and not only
            if can_wait or self.resolve(document, action).edit:
                actions.append(action)
        is_editable = any(text.is_checked for text in document.by_cell().values())
        return actions if is_editable else []

    def resolve(self, document: Document, action: types.CodeAction) -> types.CodeAction:
        self._session.result(document)
        if action.kind == FIX_ALL and (parsed := document.parsed):
            fixed = self._session.fixed(document, parsed)
            action.edit = self._edit(document, edits_between(parsed.source, fixed))
        return action

    def _quick_fixes(
        self, document: Document, parsed: Parsed, params: types.CodeActionParams
    ) -> list[types.CodeAction]:
        texts = document.by_cell()
        first, last = params.range.start.line + 1, params.range.end.line + 1
        fixes: list[types.CodeAction] = []
        suppressions: list[types.CodeAction] = []
        for found, finding in self._session.result(document).shown:
            text = texts.get(found.cell)
            if not (finding and text and text.uri == params.text_document.uri):
                continue
            if found.end_line < first or found.line > last or found.code == NOT_CHECKED:
                continue
            about = [self._translator.diagnostic(found, text)]
            for title, edits, is_fix in self._remedies(document, parsed, finding):
                action = types.CodeAction(title, QUICK_FIX, about, edit=self._edit(document, edits))
                action.is_preferred = is_fix and found.fix == "safe"
                if is_fix:
                    fixes.append(action)
                elif all((title, action.edit) != (e.title, e.edit) for e in suppressions):
                    suppressions.append(action)
        return [each for each in fixes + suppressions if each.edit]

    def _remedies(
        self, document: Document, parsed: Parsed, finding: Finding
    ) -> Iterator[tuple[str, Sequence[TextEdit], bool]]:
        source = parsed.source
        if fix := finding.fix:
            from dtype_lint.lint.fix_edits import edits_for

            [edits] = edits_for([fix], *parsed, self._session.line_length(document))
            yield f"{finding.code}: {fix.summary}{'' if fix.safe else ' (unsafe)'}", edits, True
        with suppress(SourceError):
            edited = source.apply(list(additions(source, [finding])))
            yield f"{finding.code}: suppress on this line", edits_between(source, edited), False

    def _edit(self, document: Document, edits: Sequence[TextEdit]) -> types.WorkspaceEdit | None:
        """Return None if a text that would change is no longer the one that was checked."""
        texts = document.by_cell()
        changes: dict[str, list[types.TextEdit]] = {}
        for edit in edits:
            text = texts[edit.cell]
            if not text.is_checked:
                return None
            change = types.TextEdit(text.range(edit[1:5]), edit.text.replace("\n", text.line_end))
            changes.setdefault(text.uri, []).append(change)
        if not changes:
            return None
        if not self._has_versions:
            return types.WorkspaceEdit(changes=changes)
        identify = types.OptionalVersionedTextDocumentIdentifier
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(identify(uri, document.texts[uri].version), each)
                for uri, each in changes.items()
            ]
        )


def _is_wanted(kind: str, only: Sequence[str] | None) -> bool:
    prefixes = [getattr(each, "value", each) for each in only or ()]
    return not prefixes or any(f"{kind}.".startswith(f"{each}.") or not each for each in prefixes)
