//! The macro that makes the three views of the list of settings.

/// Each entry is `Variant name: Type = default;`, with `, from PARSER` before the semicolon if JSON has other forms.
macro_rules! define_settings {
    ($($(#[$doc:meta])* $variant:ident $name:ident: $kind:ty = $default:expr $(, from $parser:path)?;)*) => {
        /// A value for every setting.
        #[derive(Clone, Debug, serde::Serialize)]
        pub struct Settings {
            $($(#[$doc])* pub $name: $kind,)*
            /// Only the preset sets these.
            #[serde(skip_serializing_if = "GenerateRules::is_empty")]
            pub(crate) generation_config: GenerateRules,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* generation_config: GenerateRules::default() }
            }
        }

        /// Values for some of the settings, to be laid over others. `None` leaves a setting as it is.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct PartialSettings {
            $($(#[$doc])* pub $name: Option<$kind>,)*
        }

        /// The name of a setting.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Setting {
            $($(#[$doc])* $variant,)*
        }

        impl Setting {
            /// Every setting.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its field's name, which is also its key in rows and records.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)*
                }
            }
        }

        impl Settings {
            pub(crate) fn overlay(&mut self, partial: &PartialSettings) {
                $(if let Some(value) = &partial.$name {
                    self.$name = Clone::clone(value);
                })*
            }
        }

        impl PartialSettings {
            /// Whether it has a value for `setting`.
            pub fn has(&self, setting: Setting) -> bool {
                match setting {
                    $(Setting::$variant => self.$name.is_some(),)*
                }
            }

            /// Takes every value that `stronger` has.
            pub(crate) fn overlay(&mut self, stronger: &Self) {
                $(if stronger.$name.is_some() {
                    self.$name = Clone::clone(&stronger.$name);
                })*
            }

            pub(crate) fn parse(&mut self, setting: Setting, value: &Value) -> Result<(), serde_json::Error> {
                match setting {
                    $(Setting::$variant => self.$name = Some(define_settings!(@parse value $(, $parser)?)?),)*
                }
                Ok(())
            }
        }
    };
    (@parse $value:ident) => {
        serde::Deserialize::deserialize($value)
    };
    (@parse $value:ident, $parser:path) => {
        $parser($value)
    };
}

pub(super) use define_settings;
