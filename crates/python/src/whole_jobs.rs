//! Evaluations and conversions, which load their models themselves.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use engine::Error;
use jobs::{Calibration, CalibrationData, Contender, Conversion, Evaluation, Labels};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::requests::{RowsRequest, SetupRequest, parse};
use crate::waiting::Mailbox;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EvaluationRequest {
    rows: RowsRequest,
    rows_name: Option<String>,
    /// Each with its template.
    setups: Vec<(SetupRequest, Option<String>)>,
    expect: Option<String>,
    /// An empty list is the values of the right answers.
    labels: Option<Vec<String>>,
    corpus: Option<PathBuf>,
    group_by: Option<String>,
    limit: Option<NonZeroUsize>,
    /// Each is written as `accuracy=0.9`.
    min: Vec<String>,
    max: Vec<String>,
    margin: Vec<String>,
    output: Option<PathBuf>,
    overwrite: bool,
    report: Option<PathBuf>,
    call: String,
}

fn bounds(written: &[String]) -> Result<Vec<jobs::Bound>, Error> {
    written.iter().map(|bound| bound.parse().map_err(Error::Argument)).collect()
}

/// Gives the figures as JSON, as a table and as a page, and the shortfalls.
#[pyfunction]
pub fn evaluate(request: &str, display: &Bound<PyAny>) -> PyResult<(String, String, String, Vec<String>)> {
    let request: EvaluationRequest = parse(request)?;
    let mailbox = Mailbox::default();
    let own = mailbox.clone();
    mailbox.wait_for(display, move || {
        let mut evaluation = Evaluation::new(request.rows.path.clone().unwrap_or_default());
        evaluation.data_name = request.rows_name;
        evaluation.reading = request.rows.reading();
        evaluation.expect = request.expect;
        evaluation.labels =
            request.labels.map(|listed| if listed.is_empty() { Labels::Auto } else { Labels::Listed(listed) });
        evaluation.corpus = request.corpus;
        evaluation.group_by = request.group_by;
        evaluation.limit = request.limit;
        evaluation.min = bounds(&request.min)?;
        evaluation.max = bounds(&request.max)?;
        evaluation.margins = bounds(&request.margin)?;
        evaluation.output = request.output;
        evaluation.overwrite = request.overwrite;
        evaluation.page = request.report;
        evaluation.command = Some(request.call);
        evaluation.access.observer = std::sync::Arc::new(own.clone());
        for (setup, template) in request.setups {
            evaluation.contenders.push(Contender::new(setup.setup(&own)?, template.as_deref()));
        }
        let findings = evaluation.run()?;
        findings.write_page()?;
        Ok((findings.report.to_json().to_string(), findings.table(), findings.page()?, findings.shortfalls))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConversionRequest {
    source: Option<PathBuf>,
    output: PathBuf,
    outtype: String,
    /// It has the adapters, and the settings that the rows are read with.
    setup: SetupRequest,
    base: Option<PathBuf>,
    /// Without a path, the model writes the text.
    calibration: Option<RowsRequest>,
    calibration_tokens: Option<usize>,
    expect: Option<String>,
    imatrix: Option<PathBuf>,
}

/// Gives the size of the file.
#[pyfunction]
pub fn convert(request: &str, display: &Bound<PyAny>) -> PyResult<usize> {
    let request: ConversionRequest = parse(request)?;
    let mailbox = Mailbox::default();
    let own = mailbox.clone();
    mailbox.wait_for(display, move || {
        let mut conversion = Conversion::default();
        conversion.threads = request.setup.threads;
        let setup = request.setup.setup(&own)?;
        if let Some(rows) = request.calibration {
            let data = rows.path.clone().map_or(CalibrationData::Auto, CalibrationData::File);
            let calibration = conversion.calibration.insert(Calibration::new(data));
            calibration.tokens = request.calibration_tokens.unwrap_or(calibration.tokens);
            calibration.reading = rows.reading();
            calibration.template = rows.template;
            calibration.expect = request.expect;
            calibration.settings = setup.settings;
        }
        conversion.source = request.source;
        conversion.adapters = setup.adapters;
        conversion.base = request.base;
        conversion.imatrix = request.imatrix;
        conversion.access = setup.access;
        Ok(conversion.run(&request.output, request.outtype.parse().map_err(Error::Argument)?)?)
    })
}
