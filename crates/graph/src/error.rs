/// Why a model or an adapter cannot be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    File(#[from] gguf::Error),
    #[error(transparent)]
    Ggml(#[from] ggml::Error),
    #[error("the architecture {0:?} is not supported")]
    Architecture(String),
    #[error("this file is a LoRA adapter, not a model")]
    AdapterAsModel,
    #[error("this file is a model, not a LoRA adapter")]
    ModelAsAdapter,
    #[error("the tensor {0} is missing; download or convert the model again")]
    MissingTensor(String),
    #[error("the tensor {name} has shape {found:?}, but this model needs {expected:?}")]
    Shape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("the tensor {name} has type {kind}, which cannot be computed with")]
    TensorType { name: String, kind: gguf::TensorType },
    #[error("nothing in this model uses the tensor {0}, so the result would be wrong")]
    UnusedTensor(String),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    Adapter(String),
    #[error("token {token} is outside the model's vocabulary of {size}")]
    Token { token: crate::Token, size: usize },
    #[error(
        "the model gave logits that are not finite: its weights or an adapter's are damaged, or a value overflowed"
    )]
    NotFinite,
    #[error("this model is {0}, and does not generate text")]
    DoesNotGenerate(&'static str),
    #[error("interrupted")]
    Interrupted,
}
