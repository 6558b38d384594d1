//! The macro that makes the three views of the list of settings.

/// Under each heading, an entry is `Variant name: Type = default`, followed by any words of `Declaration`.
macro_rules! define_settings {
    ($($group:literal {$(
        #[doc = $help:literal]
        $variant:ident $name:ident: $kind:ty = $default:expr $(, $word:ident($($argument:expr),*))*;
    )*})*) => {
        /// A value for every setting.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help] pub $name: $kind,)*)*
            /// Only the preset sets these.
            pub(crate) generation_config: GenerateRules,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($name: $default,)*)* generation_config: GenerateRules::default() }
            }
        }

        /// Values for some of the settings, to be laid over others. `None` leaves a setting as it is.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct PartialSettings {
            $($(#[doc = $help] pub $name: Option<$kind>,)*)*
        }

        /// The name of a setting.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Setting {
            $($(#[doc = $help] $variant,)*)*
            /// An option of loading or of a job, such as `n_gpu_layers`. Only messages name one, and no row has it.
            Other(&'static str),
        }

        impl Setting {
            /// Every setting that a row can have.
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            /// Its field's name, which is also its key in rows and records.
            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$variant => stringify!($name),)*)*
                    Self::Other(name) => name,
                }
            }

            /// What the list says about it.
            pub fn declaration(self) -> &'static Declaration {
                static ALL: LazyLock<Vec<Declaration>> = LazyLock::new(|| {
                    vec![$($(Declaration::new($group, $help)$(.$word($($argument),*))*,)*)* Declaration::default()]
                });
                &ALL[Self::ALL.iter().position(|&setting| setting == self).unwrap_or(Self::ALL.len())]
            }
        }

        impl Settings {
            /// The value of `setting`, as a record has it.
            pub fn get(&self, setting: Setting) -> Value {
                match setting {
                    $($(Setting::$variant => json!(self.$name),)*)*
                    Setting::Other(_) => Value::Null,
                }
            }

            pub(crate) fn overlay(&mut self, partial: &PartialSettings) {
                $($(if let Some(value) = &partial.$name {
                    self.$name = Clone::clone(value);
                })*)*
            }
        }

        impl PartialSettings {
            /// Whether it has a value for `setting`.
            pub fn has(&self, setting: Setting) -> bool {
                match setting {
                    $($(Setting::$variant => self.$name.is_some(),)*)*
                    Setting::Other(_) => false,
                }
            }

            /// Takes every value that `stronger` has.
            pub(crate) fn overlay(&mut self, stronger: &Self) {
                $($(if stronger.$name.is_some() {
                    self.$name = Clone::clone(&stronger.$name);
                })*)*
            }

            /// Gives `setting` a value in the one form that its type reads, or takes its value away.
            pub(super) fn put(&mut self, setting: Setting, value: Option<&Value>) -> Result<(), serde_json::Error> {
                match setting {
                    $($(Setting::$variant => self.$name = value.map(serde::Deserialize::deserialize).transpose()?,)*)*
                    Setting::Other(_) => return Err(serde::de::Error::custom("no row can have it")),
                }
                Ok(())
            }
        }
    };
}

pub(super) use define_settings;
