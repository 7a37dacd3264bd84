// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The recursive-descent parser for definitions and statements.

mod expression;

use super::MAX_NESTING;
use super::error::{Position, Result};
use super::lexer::{Token, TokenKind};
use super::syntax::{
    Base, Declaration, Definition, Expression, ExpressionKind, File, Initialiser, Integer, Name,
    Statement, StatementKind, TypeName,
};

const KEYWORDS: &[&str] = &[
    "break", "const", "continue", "else", "if", "max", "min", "reply", "sizeof", "struct", "void",
    "while",
];
const NO_CALLS: &str = "the adapter has no stack, so the only function is `void main`";

/// Returns what to use instead of a keyword or an operator of C that the language lacks.
fn advice(word: &str) -> Option<&'static str> {
    Some(match word {
        "for" | "do" | "goto" => "use `while`",
        "switch" | "?" => "use `if` and `else`",
        "return" => "use `reply`",
        "float" | "double" => "the adapter has no floating point",
        "bool" | "char" | "int" | "long" | "short" | "signed" | "unsigned" => {
            "the integers are u8, u16, u32, u64 and i64"
        }
        "enum" => "use `const NAME = VALUE;`",
        "typedef" | "union" => "use `struct`",
        "*=" | "/=" | "%=" | "&=" | "|=" | "^=" | "<<=" | ">>=" => {
            "the adapter can only add to and subtract from a variable"
        }
        _ => return None,
    })
}

struct Parser<'a> {
    /// The remaining tokens. The slice is never empty, because the end token is never consumed.
    tokens: &'a [Token],
    depth: u32,
}

impl Parser<'_> {
    fn at(&self) -> Position {
        self.tokens[0].at
    }

    /// Returns the text of the word or symbol that is `ahead` tokens away, or `""` for another
    /// token.
    fn text(&self, ahead: usize) -> &str {
        match self.tokens.get(ahead).map(|token| &token.kind) {
            Some(TokenKind::Word(word)) => word,
            Some(TokenKind::Symbol(symbol)) => symbol,
            _ => "",
        }
    }

    fn advance(&mut self) {
        self.tokens = &self.tokens[usize::from(self.tokens.len() > 1)..];
    }

    /// Consumes the next token if its text is `text`, and returns whether it did.
    fn accept(&mut self, text: &str) -> bool {
        let found = self.text(0) == text;
        if found {
            self.advance();
        }
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = &self.tokens[0].kind;
        self.at().fail(match advice(self.text(0)) {
            Some(advice) => format!("there is no {found}: {advice}"),
            None => format!("expected {what}, found {found}"),
        })
    }

    fn expect(&mut self, text: &str) -> Result {
        match self.accept(text) {
            true => Ok(()),
            false => self.expected(&format!("`{text}`")),
        }
    }

    fn check_depth(depth: u32, at: Position) -> Result {
        match depth <= MAX_NESTING {
            true => Ok(()),
            false => at.fail(format!("this nests more than {MAX_NESTING} deep")),
        }
    }

    /// Calls `parse` one nesting level deeper, and fails if that exceeds [`MAX_NESTING`].
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        Self::check_depth(self.depth, self.at())?;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Parses a comma-separated list, up to and including the token `end`.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(end) {
            items.push(item(self)?);
            if !self.accept(",") && self.text(0) != end {
                return self.expected(&format!("`,` or `{end}`"));
            }
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<Name> {
        let (TokenKind::Word(text), at) = (self.tokens[0].kind.clone(), self.at()) else {
            return self.expected("a name");
        };
        if KEYWORDS.contains(&&*text) || self.starts_type(0) || advice(&text).is_some() {
            return self.expected("a name");
        }
        self.advance();
        Ok(Name { text, at })
    }

    fn starts_type(&self, ahead: usize) -> bool {
        self.text(ahead) == "struct" || Integer::named(self.text(ahead)).is_some()
    }

    fn type_name(&mut self) -> Result<TypeName> {
        let at = self.at();
        let base = if let Some(integer) = Integer::named(self.text(0)) {
            self.advance();
            Base::Integer(integer)
        } else if self.accept("struct") {
            Base::Struct(self.name()?)
        } else {
            return self.expected("a type");
        };
        let mut pointers = 0;
        while self.accept("*") {
            pointers += 1;
            Self::check_depth(pointers, at)?;
        }
        Ok(TypeName {
            base,
            pointers,
            lengths: Vec::new(),
            at,
        })
    }

    fn declaration(&mut self) -> Result<Declaration> {
        let (mut ty, name) = (self.type_name()?, self.name()?);
        if self.text(0) == "(" {
            return name.at.fail(NO_CALLS);
        }
        let mut depth = ty.pointers;
        while self.accept("[") {
            depth += 1;
            Self::check_depth(depth, ty.at)?;
            ty.lengths.push(self.expression()?);
            self.expect("]")?;
        }
        Ok(Declaration { ty, name })
    }

    fn initialiser(&mut self) -> Result<Initialiser> {
        let at = self.at();
        match self.accept("{") {
            true => (self.nested(|parser| parser.list("}", Self::initialiser)))
                .map(|items| Initialiser::List(at, items)),
            false => self.expression().map(Initialiser::Value),
        }
    }

    fn variable(&mut self) -> Result<(Declaration, Option<Initialiser>)> {
        let declaration = self.declaration()?;
        let value = self.accept("=").then(|| self.initialiser()).transpose()?;
        Ok((declaration, value))
    }

    fn condition(&mut self) -> Result<Expression> {
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")").map(|()| condition)
    }

    fn conditional(&mut self) -> Result<StatementKind> {
        let mut arms = Vec::new();
        loop {
            arms.push((self.condition()?, self.statement()?));
            if !self.accept("else") {
                return Ok(StatementKind::If(arms, None));
            }
            if !self.accept("if") {
                return Ok(StatementKind::If(arms, Some(self.statement()?.into())));
            }
        }
    }

    fn assignment(&mut self) -> Result<StatementKind> {
        let step = |parser: &mut Self| {
            let at = parser.at();
            let one = Expression {
                kind: ExpressionKind::Number(1),
                at,
                depth: 1,
            };
            let mut steps = [("++", "+"), ("--", "-")].into_iter();
            (steps.find(|(symbol, _)| parser.accept(symbol))).map(|(_, operator)| (operator, one))
        };
        let before = step(self);
        let target = self.expression()?;
        if let Some((operator, one)) = before.or_else(|| step(self)) {
            return Ok(StatementKind::Assign(operator, target, one));
        }
        let mut operators = [("=", "="), ("+=", "+"), ("-=", "-")].into_iter();
        match operators.find(|(symbol, _)| self.accept(symbol)) {
            Some((_, operator)) => Ok(StatementKind::Assign(operator, target, self.expression()?)),
            None => self.expected("`=`, `+=`, `-=`, `++` or `--`"),
        }
    }

    fn statement_kind(&mut self) -> Result<StatementKind> {
        let at = self.at();
        if self.accept("{") {
            let mut statements = Vec::new();
            while !self.accept("}") {
                if self.tokens[0].kind == TokenKind::End {
                    return at.fail("this `{` has no `}`");
                }
                statements.push(self.statement()?);
            }
            return Ok(StatementKind::Block(statements));
        } else if self.accept("if") {
            return self.conditional();
        } else if self.accept("while") {
            return Ok(StatementKind::While(
                self.condition()?,
                self.statement()?.into(),
            ));
        }
        let kind = if self.text(0) == ";" {
            StatementKind::Block(Vec::new())
        } else if self.accept("break") {
            StatementKind::Break
        } else if self.accept("continue") {
            StatementKind::Continue
        } else if self.accept("reply") {
            self.expect("(")?;
            StatementKind::Reply(self.list(")", Self::expression)?)
        } else if self.starts_type(0) {
            let (declaration, value) = self.variable()?;
            StatementKind::Declare(declaration, value)
        } else {
            self.assignment()?
        };
        self.expect(";").map(|()| kind)
    }

    fn statement(&mut self) -> Result<Statement> {
        let at = self.at();
        let kind = self.nested(Self::statement_kind)?;
        Ok(Statement { kind, at })
    }

    fn definition(&mut self) -> Result<Definition> {
        let definition = if self.accept("const") {
            let name = self.name()?;
            self.expect("=")?;
            Definition::Constant(name, self.expression()?)
        } else if self.text(2) == "{" && self.accept("struct") {
            let (name, mut fields) = (self.name()?, Vec::new());
            self.expect("{")?;
            while !self.accept("}") {
                fields.push(self.declaration()?);
                self.expect(";")?;
            }
            Definition::Struct(name, fields)
        } else {
            let (declaration, value) = self.variable()?;
            Definition::Global(declaration, value)
        };
        self.expect(";").map(|()| definition)
    }

    fn file(&mut self) -> Result<File> {
        let mut definitions = Vec::new();
        while !self.accept("void") {
            if self.tokens[0].kind == TokenKind::End {
                return self.at().fail("there is no `void main`");
            }
            definitions.push(self.definition()?);
        }
        if !self.accept("main") {
            return self.at().fail(NO_CALLS);
        }
        self.expect("(")?;
        if self.text(1) == ")" {
            self.accept("void");
        }
        let parameters = self.list(")", Self::declaration)?;
        if self.text(0) != "{" {
            return self.expected("`{`");
        }
        let body = self.statement()?;
        if self.tokens[0].kind != TokenKind::End {
            return self.expected("the end of the file after `main`");
        }
        Ok(File {
            definitions,
            parameters,
            body,
        })
    }
}

/// Parses a source file. The last of `tokens` must be [`TokenKind::End`].
pub(super) fn parse(tokens: &[Token]) -> Result<File> {
    Parser { tokens, depth: 0 }.file()
}
