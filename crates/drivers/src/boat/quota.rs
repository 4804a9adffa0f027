//! What the account's plan allows: its sizes, its running sandboxes and its budget of starts.

use serde::Deserialize;
use tmpl_backend::Obstacle;
use tmpl_backend::optional::PlannedWork;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::Size;
use tmpl_base::ui::count;

use super::Account;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub size: Size,
    /// Dollars an hour.
    pub price: f64,
}

/// Smallest first.
pub const KINDS: [Kind; 4] = [
    Kind { name: "small", size: Size::new(2, 4), price: 0.018 },
    Kind { name: "default", size: Size::new(4, 8), price: 0.036 },
    Kind { name: "large", size: Size::new(8, 16), price: 0.072 },
    Kind { name: "xlarge", size: Size::new(16, 32), price: 0.2 },
];

impl Kind {
    pub fn named(name: Option<&str>) -> Option<Self> {
        KINDS.into_iter().find(|kind| Some(kind.name) == name)
    }
}

/// Empty if the key may not read them: boat then refuses what it must.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    can_start: Option<bool>,
    start_blocked_reason: Option<String>,
    blocked_reason: Option<String>,
    active_sandboxes: Option<u64>,
    max_active_sandboxes: Option<u64>,
    access_tier: Option<String>,
    pub sandbox_plan_key: Option<String>,
    starts: Option<Starts>,
    start_limits_with_wallet: Option<Ceilings>,
    machine_types: Option<Vec<MachineType>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Starts {
    unlimited: Option<bool>,
    minute: Option<Window>,
    hour: Option<Window>,
    day: Option<Window>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Window {
    limit: Option<u64>,
    used: Option<u64>,
    remaining: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ceilings {
    per_hour: Option<u64>,
    per_day: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
struct MachineType {
    #[serde(rename = "type")]
    name: String,
    available: bool,
    reason: Option<String>,
}

impl Limits {
    pub fn trial(&self) -> bool {
        [&self.access_tier, &self.sandbox_plan_key].iter().any(|word| word.as_deref() == Some("trial"))
    }

    /// Why the plan does not allow it.
    fn bars(&self, kind: Kind) -> Option<&str> {
        match self.machine_types.iter().flatten().find(|listed| listed.name == kind.name) {
            Some(listed) if listed.available => None,
            Some(listed) => Some(listed.reason.as_deref().unwrap_or("not on this plan")),
            None => (self.trial() && !KINDS[..2].contains(&kind)).then_some("not on the trial"),
        }
    }

    pub fn largest(&self) -> Kind {
        KINDS.into_iter().rfind(|&kind| self.bars(kind).is_none()).unwrap_or(KINDS[0])
    }

    /// The smallest of boat's sizes that holds `size`.
    pub fn fit(&self, size: Size) -> Result<Kind, Obstacle> {
        let problem = match KINDS.into_iter().find(|kind| kind.size.holds(size)) {
            None => format!("boat has no machine of {size}"),
            Some(kind) => match self.bars(kind) {
                None => return Ok(kind),
                Some(why) => format!("{size} needs boat's `{}`, which is barred: {why}", kind.name),
            },
        };
        let Kind { name, size, .. } = self.largest();
        Err(Obstacle {
            problem: format!("{problem}; the largest that the plan allows is `{name}` ({size})"),
            remedy: format!("give `--size {name}`, or change the plan"),
        })
    }

    /// Refuses work that could not be finished now. Returns what is worth saying of the budget.
    pub fn afford(&self, needed: u64) -> Result<Vec<String>> {
        let starts = self.starts.clone().filter(|starts| starts.unlimited != Some(true)).unwrap_or_default();
        let ceilings = self.start_limits_with_wallet.unwrap_or_default();
        let mut remarks = Vec::new();
        for (span, window, ceiling) in
            [("hour", starts.hour, ceilings.per_hour), ("day", starts.day, ceilings.per_day)]
        {
            let Some(Window { limit: Some(limit), used, remaining }) = window else { continue };
            let used = used.unwrap_or_else(|| limit.saturating_sub(remaining.unwrap_or(limit)));
            let left = remaining.unwrap_or(limit.saturating_sub(used));
            let standing = format!("{left} of the plan's {limit} starts for the rolling {span} are left");
            if needed <= left {
                remarks.push(standing);
            } else if ceiling.is_some_and(|ceiling| ceiling > limit && used + needed <= ceiling) {
                remarks.push(format!("{standing}; boat charges for the other {}", needed - left));
            } else {
                return Err(Error::capacity(format!(
                    "this needs {}, and {standing}",
                    count(needed as usize, "start")
                ))
                .hint("try again later, or build fewer templates"));
            }
        }
        if let (Some(active), Some(most @ 1..)) = (self.active_sandboxes, self.max_active_sandboxes)
            && active >= most
        {
            return Err(Error::capacity(format!(
                "the plan allows {most} running sandbox{}, and the account has {active}",
                if most == 1 { "" } else { "es" }
            ))
            .hint("stop one, or try again later; `tmpl ps` lists this project's"));
        }
        // A full minute is only waited for.
        if self.can_start == Some(false) && starts.minute.is_none_or(|minute| minute.remaining != Some(0)) {
            let why = self.start_blocked_reason.as_ref().or(self.blocked_reason.as_ref());
            return Err(Error::usage(format!(
                "this boat account cannot start a sandbox: {}",
                why.map_or("no reason is given", |why| why)
            ))
            .hint("see to the account in boat's dashboard"));
        }
        Ok(remarks)
    }
}

impl Account {
    pub async fn current_limits(&self) -> Result<Limits> {
        match self.api()?.get("/limits").json().await {
            Err(refusal) if refusal.is("api_key_action_forbidden") => {
                self.context
                    .ui
                    .warn("BOAT_API_KEY lacks `account.read`, so the plan's limits are not checked");
                Ok(Limits::default())
            }
            answer => Ok(answer?),
        }
    }

    /// As first seen, for what does not change during a run.
    pub async fn limits(&self) -> Result<&Limits> {
        self.limits.get_or_try_init(|| self.current_limits()).await
    }

    pub async fn kind_for(&self, size: Size) -> Result<Kind> {
        self.limits()
            .await?
            .fit(size)
            .map_err(|obstacle| Error::usage(obstacle.problem).hint(obstacle.remedy))
    }

    pub async fn admit(&self, work: &[PlannedWork]) -> Result<Vec<String>> {
        let starts = |work: &PlannedWork| {
            [work.build, work.verify, work.verify && work.network_checks, work.renew]
                .map(u64::from)
                .iter()
                .sum::<u64>()
        };
        let needed = work.iter().map(starts).sum();
        let mut remarks = vec![format!("boat: {} needed", count(needed as usize, "start"))];
        if needed == 0 {
            return Ok(remarks);
        }
        for work in work {
            let Kind { name, size, price } = self.kind_for(work.size).await?;
            let starts = count(starts(work) as usize, "start");
            remarks
                .push(format!("  {}: {starts} on `{name}` ({size}), at ${price:.3} an hour", work.template));
        }
        remarks
            .extend(self.current_limits().await?.afford(needed)?.into_iter().map(|line| format!("  {line}")));
        if work.iter().any(|work| work.build) {
            self.check_retention().await?;
        }
        Ok(remarks)
    }

    /// For a sandbox that is stopped and started again, and so needs no more room than it has.
    pub async fn afford_one(&self) -> Result<()> {
        Limits { active_sandboxes: None, can_start: None, ..self.current_limits().await? }.afford(1).map(drop)
    }

    pub async fn check_retention(&self) -> Result<()> {
        match self.api()?.get("/me").json::<serde_json::Value>().await {
            Ok(me) if me["user"]["zeroDataRetention"] == true => Err(Error::usage(
                "this boat account erases a sandbox when it stops, so it cannot keep a template",
            )
            .hint("turn zero data retention off, or use another account")),
            Err(refusal) if !refusal.is("api_key_action_forbidden") => Err(refusal.into()),
            _ => Ok(()),
        }
    }
}
