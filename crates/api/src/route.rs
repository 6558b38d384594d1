//! The routes that generate.

/// Which API a request speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Route {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's plain completions.
    Text,
    /// OpenAI's Responses API.
    Responses,
    /// Anthropic's Messages API.
    Messages,
}

impl Route {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Chat, Self::Text, Self::Responses, Self::Messages];

    /// Where it is posted to.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Text => "/v1/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }
}
