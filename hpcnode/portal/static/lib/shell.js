// Words as a POSIX shell reads them.

export function quote(word) {
  // A leading = is a command's path in zsh.
  return /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Splits at spaces outside quotes. Nothing is expanded. */
export function split(text) {
  const piece = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\]+)|(\s+)|(.)/gs;
  const words = [];
  let word = null;
  for (const [, single, double, escaped, plain, space, stray] of text.matchAll(piece)) {
    if (stray) throw new Error(`The arguments have a ${stray} that is not closed.`);
    if (space && word !== null) words.push(word);
    word = space ? null : (word ?? "") + (single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped ?? plain);
  }
  return word === null ? words : [...words, word];
}
