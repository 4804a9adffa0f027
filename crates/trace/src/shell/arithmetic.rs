//! Bash's integer arithmetic. Anything that depends on an unknown is unknown.

use super::Tracer;
use super::assign::{AssignedValue, Binding};
use super::truth::Truth;
use super::value::Value;
use super::variable::Data;
use crate::partial_text::{GAPS, has_gap};
use crate::syntax::{Word, name_length};

const MAX_DEPTH: usize = 64;

/// Binary operators and how tightly each binds. A longer one comes before any that it starts with.
const OPERATORS: [(&str, u8); 20] = [
    ("**", 12),
    ("<<", 9),
    (">>", 9),
    ("<=", 8),
    (">=", 8),
    ("==", 7),
    ("!=", 7),
    ("&&", 3),
    ("||", 2),
    ("*", 11),
    ("/", 11),
    ("%", 11),
    ("+", 10),
    ("-", 10),
    ("<", 8),
    (">", 8),
    ("&", 6),
    ("^", 5),
    ("|", 4),
    ("?", 1),
];

type Number = Option<i64>;

struct Evaluator<'e, 'a> {
    tracer: &'e mut Tracer<'a>,
    rest: &'e str,
    depth: usize,
    /// Whether the current operand is evaluated at all, which decides if its assignments hold.
    live: Truth,
}

/// The expression is malformed, or nested too deep.
struct Invalid;

impl Tracer<'_> {
    pub fn arithmetic_word(&mut self, word: &Word) -> Number {
        let text = self.quoted_string(word);
        self.arithmetic(&text)
    }

    pub fn arithmetic(&mut self, expression: &Value) -> Number {
        let live = if expression.single().is_some() { Truth::Yes } else { Truth::Maybe };
        let results: Vec<Number> = expression.texts().map(|text| evaluate(self, text, 0, live)).collect();
        results.into_iter().reduce(|a, b| a.filter(|_| a == b)).flatten().filter(|_| !expression.is_several())
    }
}

fn evaluate(tracer: &mut Tracer, text: &str, depth: usize, live: Truth) -> Number {
    match text.trim() {
        "" => return Some(0),
        plain if let Some(number) = literal(plain) => return Some(number),
        _ => tracer.spend(1 + text.len() / 16),
    }
    if tracer.stopped() {
        return None;
    }
    let mut evaluator = Evaluator { tracer, rest: text, depth, live };
    evaluator.sequence().ok().flatten().filter(|_| evaluator.rest.trim().is_empty())
}

pub fn literal(text: &str) -> Number {
    let (radix, digits) = match text.split_once('#') {
        Some((radix, digits)) => (radix.parse().ok().filter(|radix| (2..=36).contains(radix))?, digits),
        None if let Some(digits) = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) => {
            (16, digits)
        }
        None => (if text.starts_with('0') { 8 } else { 10 }, text),
    };
    i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))
}

fn apply(operator: &str, a: i64, b: i64) -> Number {
    Some(match operator {
        "**" => a.wrapping_pow(u32::try_from(b).ok()?),
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "<<" => a.wrapping_shl(b as u32),
        ">>" => a.wrapping_shr(b as u32),
        "&" => a & b,
        "^" => a ^ b,
        "|" => a | b,
        "<" => (a < b).into(),
        ">" => (a > b).into(),
        "<=" => (a <= b).into(),
        ">=" => (a >= b).into(),
        "==" => (a == b).into(),
        _ => (a != b).into(),
    })
}

fn truth(number: Number) -> Truth {
    number.map(|number| number != 0).into()
}

impl<'e> Evaluator<'e, '_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn sequence(&mut self) -> Result<Number, Invalid> {
        let mut number = self.binary(0)?;
        while self.eat(",") {
            number = self.binary(0)?;
        }
        Ok(number)
    }

    fn only_if(&mut self, condition: Truth, tighter_than: u8) -> Result<Number, Invalid> {
        let outer = self.live;
        self.live = outer.and(condition);
        let number = self.binary(tighter_than);
        self.live = outer;
        number
    }

    fn deeper(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<Number, Invalid>,
    ) -> Result<Number, Invalid> {
        if self.depth >= MAX_DEPTH {
            return Err(Invalid);
        }
        self.depth += 1;
        let number = parse(self);
        self.depth -= 1;
        number
    }

    fn binary(&mut self, tighter_than: u8) -> Result<Number, Invalid> {
        self.deeper(|this| {
            let mut left = this.unary()?;
            loop {
                let next =
                    OPERATORS.iter().find(|(operator, _)| this.rest.trim_start().starts_with(operator));
                let Some(&(operator, binding)) = next.filter(|(_, binding)| *binding > tighter_than) else {
                    return Ok(left);
                };
                this.eat(operator);
                let number = |truth: Truth| (truth != Truth::Maybe).then_some(i64::from(truth == Truth::Yes));
                left = match operator {
                    "&&" => number(truth(left).and(truth(this.only_if(truth(left), binding)?))),
                    "||" => number(truth(left).or(truth(this.only_if(!truth(left), binding)?))),
                    "?" => {
                        let then = this.only_if(truth(left), 0)?;
                        let otherwise =
                            if this.eat(":") { this.only_if(!truth(left), 0)? } else { return Err(Invalid) };
                        left.and_then(|left| if left != 0 { then } else { otherwise })
                    }
                    _ => {
                        let right = this.binary(binding - u8::from(operator == "**"))?;
                        left.zip(right).and_then(|(a, b)| apply(operator, a, b))
                    }
                };
            }
        })
    }

    fn unary(&mut self) -> Result<Number, Invalid> {
        for (operator, step) in [("++", 1), ("--", -1)] {
            let named = self
                .rest
                .trim_start()
                .strip_prefix(operator)
                .is_some_and(|rest| name_length(rest.trim_start()) > 0);
            if named && self.eat(operator) {
                let place = self.place();
                let number = self.load(place).map(|number| number.wrapping_add(step));
                return Ok(self.store(place, number));
            }
        }
        if let Some(sign) = ["-", "+", "!", "~"].into_iter().find(|sign| self.eat(sign)) {
            return Ok(self.deeper(Self::unary)?.map(|number| match sign {
                "-" => number.wrapping_neg(),
                "!" => (number == 0).into(),
                "~" => !number,
                _ => number,
            }));
        }
        if self.eat("(") {
            let number = self.sequence()?;
            return if self.eat(")") { Ok(number) } else { Err(Invalid) };
        }
        let is_token = |c: char| c.is_ascii_alphanumeric() || "_#".contains(c) || GAPS.contains(&c);
        let token = &self.rest[..self.rest.find(|c| !is_token(c)).unwrap_or(self.rest.len())];
        if has_gap(token) || name_length(token) == 0 {
            self.rest = &self.rest[token.len()..];
            return if token.is_empty() { Err(Invalid) } else { Ok(literal(token)) };
        }
        self.variable()
    }

    fn variable(&mut self) -> Result<Number, Invalid> {
        let place = self.place();
        if let Some((_, step)) = [("++", 1), ("--", -1)].into_iter().find(|(operator, _)| self.eat(operator))
        {
            let old = self.load(place);
            self.store(place, old.map(|old| old.wrapping_add(step)));
            return Ok(old);
        }
        let operators = ["<<", ">>", "+", "-", "*", "/", "%", "&", "|", "^", ""];
        let assigns = |operator: &&str| {
            self.rest
                .strip_prefix(*operator)
                .is_some_and(|rest| rest.starts_with('=') && !rest.starts_with("=="))
        };
        let Some(operator) = operators.into_iter().find(assigns) else { return Ok(self.load(place)) };
        self.rest = &self.rest[operator.len() + 1..];
        let mut number = self.binary(0)?;
        if !operator.is_empty() {
            number = self.load(place).zip(number).and_then(|(a, b)| apply(operator, a, b));
        }
        Ok(self.store(place, number))
    }

    /// A name, and its subscript if it has one.
    fn place(&mut self) -> (&'e str, Option<&'e str>) {
        let text = self.rest.trim_start();
        let (name, rest) = text.split_at(name_length(text));
        let mut open = 0;
        let close = rest.starts_with('[').then(|| {
            rest.bytes().position(|byte| {
                open += i32::from(byte == b'[') - i32::from(byte == b']');
                open == 0
            })
        });
        self.rest = &rest[close.flatten().map_or(0, |close| close + 1)..];
        (name, close.flatten().map(|close| &rest[1..close]))
    }

    fn load(&mut self, (name, index): (&str, Option<&str>)) -> Number {
        self.tracer.collector.read_variable(name);
        let value = match (self.tracer.data(name), index) {
            (data, None) => data.scalar(),
            (data @ Data::Map(_), Some(key)) => data.at_key(&key.into()),
            (data, Some(index)) => data.at_index(evaluate(self.tracer, index, self.depth + 8, self.live)),
        };
        // A variable's text is an expression too, which can name the variable again.
        evaluate(self.tracer, value.or_empty().known()?, self.depth + 8, self.live)
    }

    fn store(&mut self, (name, index): (&str, Option<&str>), number: Number) -> Number {
        if self.live.possible() {
            let value = number
                .filter(|_| self.live == Truth::Yes)
                .map_or_else(Value::unknown, |number| number.to_string().into());
            // A subscript that assigns would recurse without the count of depth.
            let index =
                index.map(|index| if index.contains(['=', '[']) { Value::unknown() } else { index.into() });
            let mut variable = self.tracer.variable_or_unset(name);
            match (&mut variable.data, index) {
                (data @ Data::Map(_), Some(key)) => data.set_key(&key, &value),
                (data, Some(index)) => {
                    data.set_index(
                        index
                            .known()
                            .and_then(|index| evaluate(self.tracer, index, self.depth + 8, Truth::No)),
                        value,
                    );
                }
                (_, None) => {
                    self.tracer.bind(Binding {
                        name: name.into(),
                        index: None,
                        append: false,
                        given: AssignedValue::Scalar(value),
                    });
                    return number;
                }
            }
            self.tracer.store(name, variable);
        }
        number
    }
}
