//! One passing error at a file or network call of tmpl's, put there by `strace`. Each call of `build`, `gc`,
//! `rollback` and `push` takes its turn, until there have been as many errors as `TMPL_TEST_ERRORS` asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex::Regex;

use super::{READ, setting, version};
use crate::support::boat::Boat;
use crate::support::docker::Daemon;
use crate::support::registry::Registry;
use crate::support::{Output, Project};

const CALLS: &str = "%file,%network,read,readv,pread64,write,writev,pwrite64,getdents64,fstat,flock,fsync,syncfs,\
                     ftruncate,fchmod,fchown,copy_file_range,sendfile";

/// The `number`th call of that name, in each thread that makes as many.
#[derive(Debug)]
struct Point {
    call: String,
    number: usize,
    error: &'static str,
}

struct Course<'a> {
    project: &'a Project,
    /// Every version that has had the name and was not rolled back from, with its build, the published one last.
    line: Vec<(u64, String)>,
    number: u64,
    before_each_turn: &'a dyn Fn(),
}

impl<'a> Course<'a> {
    fn new(project: &'a Project, before_each_turn: &'a dyn Fn()) -> Self {
        project.replace("tmpl.toml", "project =", "keep = 3\nproject =");
        let mut course = Self { project, line: Vec::new(), number: 0, before_each_turn };
        // From then on, each build has one to remove.
        (0..3).for_each(|_| course.publish_another());
        course
    }

    fn edit(&mut self) {
        self.number += if self.number % 5 == 4 { 2 } else { 1 };
        version(self.project, self.number);
    }

    fn publish_another(&mut self) {
        self.edit();
        self.project.tmpl("build app").ok();
        self.line.push((self.number, self.named()));
    }

    fn named(&self) -> String {
        self.project.tmpl("resolve app --json").ok().json()["build"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn assert_whole(&self, (number, build): &(u64, String)) {
        let seen = self.project.tmpl(&format!("run app@{build} -- sh -ec '{READ}'")).ok().stdout;
        assert_eq!(seen, format!("21 {number}\n2000\n"));
    }

    /// Runs a command under `strace`, and returns what that wrote too. tmpl's threads are followed, and no guest.
    fn traced(&self, words: &str, point: Option<&Point>) -> (Output, String) {
        let log = self.project.beside("strace.log");
        // The same call of another thread may be the one that wakes tokio, which then sleeps for good. `turn`
        // takes that for a kill, and any other hang for a failure.
        let mut strace = self.project.program("timeout");
        strace.args(["--signal=KILL", "60", "strace"]);
        strace.args([
            "--follow-forks",
            "--detach-on=execve",
            "--decode-fds=path",
            "--string-limit=0",
            "--quiet=all",
        ]);
        match point {
            Some(Point { call, number, error }) => strace
                .args([format!("--trace={call}"), format!("--inject={call}:error={error}:when={number}")]),
            None => strace.arg(format!("--trace={CALLS}")),
        };
        let output = strace.arg("--output").arg(&log).arg("tmpl").args(words.split(' ')).output();
        (output.unwrap().into(), fs::read_to_string(log).expect("scripts/setup installs strace"))
    }

    /// Gives `words` work to do, runs it, and sees that nothing is lost and that running it again finishes the
    /// work. Returns the trace.
    fn turn(&mut self, words: &str, point: Option<&Point>) -> String {
        (self.before_each_turn)();
        match words {
            "build app" => self.edit(),
            "push app" => {
                self.edit();
                self.project.tmpl("build app --registry off").ok();
            }
            _ => self.publish_another(),
        }
        let (output, trace) = self.traced(words, point);
        let output = output.with_any_code();
        let hits: Vec<_> = trace.lines().filter(|line| line.ends_with("(INJECTED)")).collect();
        println!("`{words}` at {point:?}: {hits:?}: exit {:?}", output.code);
        // Where threads race, a number may have come to stand for another call.
        if hits.iter().all(|line| is_file_or_network(line)) {
            assert!(
                matches!(output.code, Some(0..=2 | 75)) && !output.stderr.contains("panicked"),
                "{output}"
            );
        }

        let (done, named) = (output.code == Some(0), self.named());
        let moved = named != self.line.last().unwrap().1;
        match words {
            "gc --keep 2" => assert!(!moved, "{output}"),
            _ => assert!(moved || !done, "{output}"),
        }
        if !done && (!moved || words != "rollback app") {
            self.project.tmpl(words).ok();
        }
        match words {
            "rollback app" => drop(self.line.pop()),
            "gc --keep 2" => {}
            _ => self.line.push((self.number, self.named())),
        }
        assert_eq!(self.named(), self.line.last().unwrap().1, "{output}");
        self.line.iter().rev().take(2).filter(|_| point.is_some()).for_each(|build| self.assert_whole(build));
        trace
    }

    /// Returns how many errors it injected.
    fn inject(&mut self, words: &str, wanted: usize) -> usize {
        let kinds = kinds(&self.turn(words, None));
        let (count, points) = (kinds.len(), in_turn(kinds));
        let landed = points.iter().filter(|point| self.turn(words, Some(point)).contains("(INJECTED)"));
        let landed = landed.take(wanted).count();
        eprintln!("`{words}`: {landed} errors, among {} calls of {count} kinds", points.len());
        assert!(landed >= wanted.min(points.len() / 2).max(1));
        landed
    }
}

/// Not the wake-ups of the runtime, nor what tmpl prints.
fn is_file_or_network(line: &str) -> bool {
    !["<anon_inode:", "<pipe:", "execve(", "socketpair("].iter().any(|other| line.contains(other))
}

/// The calls from the moment that tmpl looks for its project, since the loader and the runtime come before.
/// Those that differ only in ids, numbers and the name of a guest's file or of a certificate are of one kind.
fn kinds(trace: &str) -> Vec<Vec<Point>> {
    let incidental =
        Regex::new(r#"(/fs\b|/ssl/|/ca-certificates/).*|\) += .*|, [{\[].*|[0-9a-f]{12,}|\d+"#).unwrap();
    let (mut counts, mut seen, mut started) = (BTreeMap::new(), BTreeSet::new(), false);
    let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in trace.lines() {
        let (thread, line) = line.split_once(' ').unwrap();
        let line = line.trim_start();
        let Some((call, _)) = line.split_once('(').filter(|(call, _)| !call.contains(' ')) else { continue };
        let number = *counts.entry((thread, call)).and_modify(|count| *count += 1).or_insert(1);
        started |= line.contains("tmpl.toml");
        // Each thread counts for itself, and the first to reach a number has it.
        if seen.insert((call, number)) && started && is_file_or_network(line) {
            let error = if line.contains("<socket:") { "ECONNRESET" } else { "EIO" };
            let point = Point { call: call.to_owned(), number, error };
            kinds.entry(incidental.replace_all(line, "")).or_default().push(point);
        }
    }
    kinds.into_values().collect()
}

/// All of them, in a seeded order in which no kind comes again before every other has had its turn.
fn in_turn(kinds: Vec<Vec<Point>>) -> Vec<Point> {
    let mut random = fastrand::Rng::with_seed(setting("TMPL_TEST_SEED", 1));
    let mut rounds = Vec::new();
    for mut points in kinds {
        random.shuffle(&mut points);
        rounds.extend(points.into_iter().enumerate());
    }
    random.shuffle(&mut rounds);
    rounds.sort_by_key(|(round, _)| *round);
    rounds.into_iter().map(|(_, point)| point).collect()
}

/// `share` is what each command gets of `TMPL_TEST_ERRORS`, in hundredths.
fn survives_errors(project: &Project, share: u64, commands: &[&str], before_each_turn: impl Fn()) {
    let wanted = (setting("TMPL_TEST_ERRORS", 60) * share / 100).max(1) as usize;
    let mut course = Course::new(project, &before_each_turn);
    let landed: usize = commands.iter().map(|words| course.inject(words, wanted)).sum();
    eprintln!("{landed} errors in all");
}

const COMMANDS: [&str; 3] = ["build app", "gc --keep 2", "rollback app"];

#[test]
fn a_passing_error_in_a_build_loses_nothing() {
    survives_errors(&Project::new(), 34, &COMMANDS[..1], || ());
}

#[test]
fn a_passing_error_in_gc_or_a_rollback_loses_nothing() {
    survives_errors(&Project::new(), 18, &COMMANDS[1..], || ());
}

#[test]
fn a_passing_error_with_a_registry_loses_nothing() {
    let (project, registry) = (Project::new(), Registry::start());
    registry.share(&project);
    survives_errors(&project, 8, &["push app", "build app", "rollback app"], || ());
}

#[test]
fn a_passing_error_on_docker_loses_nothing() {
    let mut project = Project::new();
    let _tenant = Daemon::of_machine().host(&mut project);
    survives_errors(&project, 1, &COMMANDS, || ());
}

#[test]
fn a_passing_error_on_boat_loses_nothing() {
    let boat = Boat::start(serde_json::json!({}));
    // No plan has this many starts in an hour.
    survives_errors(&boat.project(""), 1, &COMMANDS, || drop(boat.order("forgive", serde_json::Value::Null)));
}
