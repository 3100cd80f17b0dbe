// Colours one line of text. The name of the group that matches is the class of the span.

const STRING = /(?<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')/;
const NUMBER = /(?<number>(?<![\w%.])-?\d[\d.]*(?:e[-+]?\d+)?\b)/;

function syntax(...patterns) {
  return new RegExp(patterns.map((pattern) => pattern.source).join("|"), "g");
}

const SYNTAX = {
  python: syntax(
    /(?<comment>#.*)/,
    STRING,
    /(?<keyword>\b(?:def|return|lambda|for|in|while|if|elif|else|with|as|and|or|not|is|None|True|False)\b)/,
    /(?<op>\b\w+(?=\())/,
    NUMBER),
  ir: syntax(
    STRING,
    /(?<comment>\/\/.*)/,
    /(?<type>\b(?:tensor|buffer)<[^>]*>)/,
    /(?<keyword>\b(?:func|region|return|ag\.(?:scan|while|cond|call|checkpoint)|buffer\.(?:loop|branch))\b)/,
    /(?<op>\b[a-z]\w*\.\w+)/,
    NUMBER),
  llvm: syntax(
    /(?<comment>;.*)/,
    /(?<keyword>^(?:define|declare|\S+:))/,
    /(?<op>(?<=^ {2}|= )[a-z]+)/,
    /(?<type><\d+ x \w+>|\b(?:i\d+|ptr|float|double|void)\b)/,
    NUMBER),
  asm: syntax(/(?<keyword>^\S+:)/, /(?<comment>^\s+\..*)/, /(?<op>^\s+\w+)/),
  labelled: syntax(/(?<op>^\s*\S.*?(?= {2}))/), // with a module or a line, and then two spaces
  memory: syntax(/(?<type>(?:\bat \d+|may reuse %\d+|\(input\))$)/),
};

const LONGEST_COLOURED = 2000; // characters

function coloured(text, language) {
  if (text.length > LONGEST_COLOURED) return [text];
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(SYNTAX[language])) {
    const name = Object.keys(match.groups).find((each) => match.groups[each] !== undefined);
    parts.push(text.slice(end, match.index), html("span", { class: name }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}
