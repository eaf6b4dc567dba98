import { Composer, type CST, type Document, Lexer, LineCounter, Parser } from 'yaml';
import { Fault, type FieldError, invalid } from './problem.js';

/** The parser keeps a few hundred bytes for each word, space and bracket, so a long text could end the process. */
export const MAX_YAML_TOKENS = 2_000_000;
const MAX_DEPTH = 64;

export interface YamlDocument {
  readonly document: Document;
  /** An error on the line of this offset. */
  readonly at: (offset: number, field: string, message: string) => FieldError;
}

/** The line that a syntax error is on, with any space that only looks like one spelled out. */
function excerpt(text: string, offset: number): string {
  const start = text.lastIndexOf('\n', offset - 1) + 1;
  const [line = ''] = text.slice(start, start + 120).split('\n');
  const shown = line.replace(
    /[^\S \t]/g,
    (space) => `<U+${space.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}, not a plain space>`,
  );
  return shown.trim() && ` (in ${JSON.stringify(shown.trim())})`;
}

const [WORD, MARK, SPACE, MARK_BEFORE_SPACE] = [0, 1, 2, 3];
const KINDS = Uint8Array.from({ length: 128 }, (_, code) => {
  const character = String.fromCharCode(code);
  if (',[]{}\n'.includes(character)) return MARK;
  return ':-'.includes(character) ? MARK_BEFORE_SPACE : character === ' ' ? SPACE : WORD;
});

/** Counts about as the parser does, to which a word is two tokens. It spares the parser most texts that are too long. */
function hasMoreTokens(text: string, maxTokens: number): boolean {
  let count = 0;
  for (let at = 0, last = MARK; at < text.length && count <= maxTokens; at++) {
    let kind = KINDS[text.charCodeAt(at)] ?? WORD;
    if (kind === MARK_BEFORE_SPACE) kind = text.charCodeAt(at + 1) <= 0x20 ? MARK : WORD;
    if (kind !== last || kind === MARK) count += kind === WORD ? 2 : 1;
    last = kind;
  }
  return count > maxTokens;
}

const tooLong = (): Fault =>
  new Fault('body_too_large', 'body: is too long to read as YAML; send JSON, as `earmark policy apply` does');

/** Throws a Fault for bad syntax, and as soon as the text proves too long or too deep. Repeated keys are left in. */
export function parseYaml(given: string, maxTokens: number): YamlDocument {
  if (hasMoreTokens(given, maxTokens)) throw tooLong();
  // YAML counts a lone carriage return as a line break, and the parser does not.
  const text = given.replace(/\r\n?/g, '\n');
  const lines = new LineCounter();
  lines.addNewLine(0);
  const parser = new Parser(lines.addNewLine);
  const at: YamlDocument['at'] = (offset, field, message) => ({ field, message, line: lines.linePos(offset).line });

  function* tokens(): Generator<CST.Token> {
    let count = 0;
    for (const lexeme of new Lexer().lex(text)) {
      if (parser.stack.length > MAX_DEPTH)
        throw invalid(at(parser.offset, 'syntax', `is nested over ${MAX_DEPTH} deep`));
      if (++count > maxTokens) throw tooLong();
      yield* parser.next(lexeme);
    }
    yield* parser.end();
  }

  const composer = new Composer({ merge: true, uniqueKeys: false, logLevel: 'error' });
  const [first, second] = composer.compose(tokens(), true, text.length);
  const document = first as Document;
  if (second) throw invalid(at(second.range[0], 'syntax', 'a second document starts here, and a file holds one'));
  const errors = document.errors
    .slice(0, 10)
    .map(({ message, pos: [offset] }) => at(offset, 'syntax', message + excerpt(text, offset)));
  if (errors.length > 0) throw invalid(...errors);
  return { document, at };
}
