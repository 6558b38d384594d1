//! What a model is calibrated on.

use std::path::PathBuf;

use dataset::Reading;
use engine::SettingLayers;

/// Where the text to calibrate on comes from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum CalibrationData {
    /// Rows in any form that an evaluation reads, or running text in a `.txt` file.
    File(PathBuf),
    /// The model writes it, from a fixed seed.
    Auto,
}

/// How to quantise on data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The text.
    pub data: CalibrationData,
    /// How to read a file of it.
    pub reading: Reading,
    /// The most tokens to calibrate on (16,384). A twelfth as many again are held out.
    pub tokens: usize,
    /// Jinja that makes the prompt from a row's columns.
    pub template: Option<String>,
    /// The column of right answers; by default `completion`, or the last of `messages`.
    pub expect: Option<String>,
    /// Those that make a row's tokens count, such as `chat`.
    pub settings: SettingLayers,
}

impl Calibration {
    /// With the usual number of tokens, and the rows as they are.
    pub fn new(data: CalibrationData) -> Self {
        Self {
            data,
            reading: Reading::default(),
            tokens: 16_384,
            template: None,
            expect: None,
            settings: SettingLayers::default(),
        }
    }

    pub(super) fn held_out_tokens(&self) -> usize {
        self.tokens.div_ceil(12).clamp(256, 2048)
    }
}
