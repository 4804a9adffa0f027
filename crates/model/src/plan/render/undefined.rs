//! Makes an undefined value an error wherever it is used. minijinja's strict mode covers output and
//! operators, but lets one into a list, a map or most filters and tests, and it has no hook there. So a
//! filter that refuses one is written into the source, behind each value that goes to such a place.

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, Stmt};
use minijinja::machinery::{parse, parse_expr};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, State, Value};

const GUARD: &str = "|tmpl_defined";
const GUARD_OF_ITEMS: &str = "|tmpl_all_defined";

/// Whether an expression's value must be guarded.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Guarded,
    /// The engine checks it, or it goes to a variable, or to what asks whether it is defined.
    Free,
    /// Its items go to what asks that, as in `[env.A, env.B] | select('defined')`.
    FreeItems,
}

#[derive(Default)]
struct Walk<'a> {
    pending: Vec<(&'a Expr<'a>, Use)>,
    /// By their offsets in the source.
    insertions: Vec<(u32, &'static str)>,
}

pub fn add_guards(engine: &mut Environment) {
    engine.add_filter(&GUARD[1..], defined);
    engine.add_filter(&GUARD_OF_ITEMS[1..], |state: &mut State, items: Value| {
        items.try_iter()?.map(|item| defined(state, item)).collect::<Result<Vec<_>, _>>()
    });
}

fn defined(state: &mut State, value: Value) -> Result<Value, Error> {
    if value.is_undefined() {
        // The engine's own error names the expression, and spares an `if` that has no `else`.
        state.apply_filter("string", std::slice::from_ref(&value))?;
    }
    Ok(value)
}

/// Every line stays where it was.
pub fn guard_file(source: &str, name: &str) -> Result<String, Error> {
    let file = parse(source, name, SyntaxConfig::default())?;
    let mut walk = Walk::default();
    walk.statements(std::slice::from_ref(&file));
    Ok(walk.rewrite(source))
}

pub fn guard_expression(source: &str) -> Result<String, Error> {
    let expression = parse_expr(source)?;
    Ok(Walk { pending: vec![(&expression, Use::Free)], ..Walk::default() }.rewrite(source))
}

/// For a message that quotes the source.
pub fn without_guards(text: &str) -> String {
    text.replace(GUARD, "").replace(GUARD_OF_ITEMS, "")
}

impl<'a> Walk<'a> {
    fn rewrite(mut self, source: &str) -> String {
        while let Some((expression, how)) = self.pending.pop() {
            self.expression(expression, how);
        }
        // Of two at one offset, the later is the inner one.
        self.insertions.reverse();
        self.insertions.sort_by_key(|(offset, _)| *offset);
        let (mut text, mut done) = (String::new(), 0);
        for (offset, insertion) in self.insertions {
            text.extend([&source[done..offset as usize], insertion]);
            done = offset as usize;
        }
        text + &source[done..]
    }

    fn add(&mut self, expressions: impl IntoIterator<Item = &'a Expr<'a>>, how: Use) {
        self.pending.extend(expressions.into_iter().map(|expression| (expression, how)));
    }

    fn statements(&mut self, statements: &'a [Stmt<'a>]) {
        let mut bodies = vec![statements];
        while let Some(body) = bodies.pop() {
            body.iter().for_each(|statement| self.statement(statement, &mut bodies));
        }
    }

    fn statement(&mut self, statement: &'a Stmt<'a>, bodies: &mut Vec<&'a [Stmt<'a>]>) {
        match statement {
            Stmt::Template(it) => bodies.push(&it.children),
            Stmt::Block(it) => bodies.push(&it.body),
            Stmt::EmitExpr(it) => self.add([&it.expr], Use::Free),
            Stmt::ForLoop(it) => {
                self.add(it.filter_expr.iter().chain([&it.iter]), Use::Free);
                bodies.extend([&it.body[..], &it.else_body]);
            }
            Stmt::IfCond(it) => {
                self.add([&it.expr], Use::Free);
                bodies.extend([&it.true_body[..], &it.false_body]);
            }
            Stmt::WithBlock(it) => {
                self.add(it.assignments.iter().map(|(_, value)| value), Use::Free);
                bodies.push(&it.body);
            }
            Stmt::Set(it) if matches!(it.target, Expr::Var(_)) => self.add([&it.expr], Use::Free),
            Stmt::Set(it) => self.add([&it.expr], Use::Guarded),
            Stmt::SetBlock(it) => {
                self.add(&it.filter, Use::Free);
                bodies.push(&it.body);
            }
            Stmt::AutoEscape(it) => {
                self.add([&it.enabled], Use::Guarded);
                bodies.push(&it.body);
            }
            Stmt::FilterBlock(it) => {
                self.add([&it.filter], Use::Free);
                bodies.push(&it.body);
            }
            Stmt::Import(it) => self.add([&it.expr], Use::Guarded),
            Stmt::FromImport(it) => self.add([&it.expr], Use::Guarded),
            Stmt::Extends(it) => self.add([&it.name], Use::Guarded),
            Stmt::Include(it) => self.add([&it.name], Use::Guarded),
            Stmt::Macro(it) => {
                self.add(&it.defaults, Use::Free);
                bodies.push(&it.body);
            }
            Stmt::CallBlock(it) => {
                self.call(&it.call);
                self.add(&it.macro_decl.defaults, Use::Free);
                bodies.push(&it.macro_decl.body);
            }
            Stmt::Do(it) => self.call(&it.call),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
        }
    }

    fn expression(&mut self, expression: &'a Expr<'a>, how: Use) {
        let end = expression.span().end_offset;
        let looks_up = matches!(
            expression,
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Filter(_) | Expr::Call(_)
        );
        if looks_up && how == Use::Guarded {
            self.insertions.push((end, GUARD));
        }
        let items = if how == Use::FreeItems { Use::Free } else { Use::Guarded };
        match expression {
            Expr::Var(_) | Expr::Const(_) => {}
            Expr::List(it) => self.add(&it.items, items),
            Expr::Tuple(it) => self.add(&it.items, items),
            Expr::Map(it) => self.add(it.keys.iter().chain(&it.values), Use::Guarded),
            Expr::GetAttr(it) => self.add([&it.expr], Use::Free),
            Expr::GetItem(it) => {
                self.add([&it.expr], Use::Free);
                self.add([&it.subscript_expr], Use::Guarded);
            }
            Expr::Slice(it) => {
                self.add([&it.expr], Use::Free);
                self.add([&it.start, &it.stop, &it.step].into_iter().flatten(), Use::Guarded);
            }
            Expr::UnaryOp(it) => self.add([&it.expr], Use::Free),
            Expr::BinOp(it) => {
                let passes_on = matches!(it.op, BinOpKind::ScAnd | BinOpKind::ScOr);
                self.add([&it.left], Use::Free);
                self.add([&it.right], if passes_on { how } else { Use::Guarded });
            }
            Expr::Compare(it) => self.add(it.ops.iter().map(|op| &op.expr).chain([&it.expr]), Use::Free),
            Expr::IfExpr(it) => {
                self.add([&it.test_expr], Use::Free);
                self.add(it.false_expr.iter().chain([&it.true_expr]), how);
            }
            Expr::Call(it) => self.call(it),
            Expr::Filter(it) => {
                let first = values(&it.args).next().and_then(Expr::as_const);
                let (operand, arguments) = match (it.name, first.as_ref().and_then(Value::as_str)) {
                    ("default" | "d", _) => (Use::Free, Use::Free),
                    ("select" | "reject", Some("defined" | "undefined")) | ("map", Some("default" | "d")) => {
                        (Use::FreeItems, Use::Guarded)
                    }
                    _ => (Use::Guarded, Use::Guarded),
                };
                self.add(&it.expr, operand);
                self.add(values(&it.args), arguments);
                if it.name == "map" && how != Use::FreeItems {
                    self.insertions.push((end, GUARD_OF_ITEMS));
                }
            }
            Expr::Test(it) => {
                let asks = matches!(it.name, "defined" | "undefined");
                self.add([&it.expr], if asks { Use::Free } else { Use::Guarded });
                for argument in values(&it.args) {
                    // In `a is eq b`, a filter behind `b` would apply to the test's answer.
                    match start_of_lookup(argument) {
                        Some(start) => {
                            self.insertions.extend([(start, "("), (argument.span().end_offset, ")")])
                        }
                        None if it.args.len() == 1 => {
                            self.add([argument], Use::Free);
                            continue;
                        }
                        None => {}
                    }
                    self.add([argument], Use::Guarded);
                }
            }
        }
    }

    fn call(&mut self, call: &'a Call<'a>) {
        // A macro's arguments are its variables.
        let collects = matches!(&call.expr, Expr::Var(it) if matches!(it.id, "dict" | "namespace" | "range"));
        self.add([&call.expr], Use::Free);
        self.add(values(&call.args), if collects { Use::Guarded } else { Use::Free });
    }
}

fn values<'a>(arguments: &'a [CallArg<'a>]) -> impl Iterator<Item = &'a Expr<'a>> {
    arguments.iter().map(|argument| match argument {
        CallArg::Pos(it) | CallArg::Kwarg(_, it) | CallArg::PosSplat(it) | CallArg::KwargSplat(it) => it,
    })
}

/// Where a chain such as `a.b[c]` begins.
fn start_of_lookup(mut expression: &Expr) -> Option<u32> {
    loop {
        expression = match expression {
            Expr::Var(it) => return Some(it.span().start_offset),
            Expr::GetAttr(it) => &it.expr,
            Expr::GetItem(it) => &it.expr,
            _ => return None,
        }
    }
}
