// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The report of `--junit`. It has a test case for COMMAND in each guest, and one for the lab.

use std::{io, time::Duration};

use quick_xml::{Writer, events::BytesText};

use super::{failure::Failure, guest::Guest};
use crate::protocol::{Plan, Task};

#[derive(Default)]
struct Case {
    name: String,
    time: Duration,
    /// The name of the element that says what went wrong, and its message.
    problem: Option<(&'static str, String)>,
    /// The standard output and the standard error.
    output: [String; 2],
}

/// Replaces the characters that XML 1.0 does not allow, even when they are escaped.
fn legal(text: &str) -> String {
    let is_illegal = |character| matches!(character, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    text.replace(is_illegal, "\u{fffd}")
}

fn write_case(writer: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    let time = format!("{:.3}", case.time.as_secs_f64());
    let attributes = [("classname", suite), ("name", &case.name), ("time", &time)];
    let element = writer
        .create_element("testcase")
        .with_attributes(attributes);
    element.write_inner_content(|writer| {
        if let Some((kind, message)) = &case.problem {
            let message = legal(message);
            let element = writer
                .create_element(*kind)
                .with_attribute(("message", &*message));
            element.write_text_content(BytesText::new(&message))?;
        }
        for (name, text) in ["system-out", "system-err"].into_iter().zip(&case.output) {
            (writer.create_element(name)).write_text_content(BytesText::new(&legal(text)))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn document(suite: &str, cases: &[Case]) -> Vec<u8> {
    let count = |kind| {
        cases
            .iter()
            .filter(|it| it.problem.as_ref().is_some_and(|it| it.0 == kind))
            .count()
    };
    let [tests, failures, errors] =
        [cases.len(), count("failure"), count("error")].map(|it| it.to_string());
    let (suite, mut writer) = (legal(suite), Writer::new_with_indent(Vec::new(), b' ', 2));
    let attributes = [
        ("name", &*suite),
        ("tests", &tests),
        ("failures", &failures),
        ("errors", &errors),
    ];
    // Writing to memory cannot fail.
    let _ = (writer.create_element("testsuites")).write_inner_content(|writer| {
        let element = writer
            .create_element("testsuite")
            .with_attributes(attributes);
        let write_all = |writer: &mut _| {
            cases
                .iter()
                .try_for_each(|it| write_case(writer, &suite, it))
        };
        element.write_inner_content(write_all).map(drop)
    });
    writer.into_inner()
}

fn lab_case(problem: Option<String>) -> Case {
    let problem = problem.map(|message| ("error", message));
    Case {
        name: "lab".into(),
        problem,
        ..Case::default()
    }
}

/// Returns the report that stands until a run has ended, in case it never does.
pub(super) fn unfinished() -> Vec<u8> {
    document(
        "ferrule-lab",
        &[lab_case(Some("the run did not finish".into()))],
    )
}

/// Returns the report of a run that has ended.
pub(super) fn report(plan: &Plan, guests: &[Guest], failures: &[Failure]) -> Vec<u8> {
    let (suite, guests) = match &plan.task {
        Task::Run(words) => (
            Vec::from_iter(words.iter().map(|it| it.to_string_lossy())).join(" "),
            guests,
        ),
        Task::Shell(_) | Task::Stay => ("ferrule-lab".into(), &[][..]),
    };
    let mut cases = Vec::from_iter(guests.iter().map(|Guest { id, outcome, .. }| Case {
        name: id.to_string(),
        time: outcome.time,
        problem: match outcome.status {
            Some(0) => None,
            Some(status) => Some(("failure", format!("the command ended with status {status}"))),
            None => Some(("error", "the command did not end".into())),
        },
        output:
            (outcome.output.clone()).map(|bytes| String::from_utf8_lossy(&Vec::from(bytes)).into()),
    }));
    let others = failures.iter().filter(|it| !it.is_command);
    let others = Vec::from_iter(others.map(|it| it.describe(plan)));
    cases.push(lab_case((!others.is_empty()).then(|| others.join("\n"))));
    document(&suite, &cases)
}
