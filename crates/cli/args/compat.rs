//! llama.cpp's spellings and flags, turned into ours before clap sees them.

use std::ffi::OsString;

use clap::{Arg, Command};

use crate::exit::{Result, usage};

/// clap has no short flags of several letters.
const SHORT_FORMS: &[(&str, &str)] = &[
    ("-hf", "hf-repo"),
    ("-hfr", "hf-repo"),
    ("-hff", "hf-file"),
    ("-hft", "hf-token"),
    ("-ub", "ubatch-size"),
    ("-ctk", "cache-type-k"),
    ("-ctv", "cache-type-v"),
    ("-ngl", "n-gpu-layers"),
    ("-dev", "device"),
    ("-md", "model-draft"),
    ("-np", "parallel"),
    ("-to", "timeout"),
    ("-jf", "json-schema-file"),
    ("-sys", "system-prompt"),
    ("-sysf", "system-prompt-file"),
    ("-st", "chat"),
    ("-sp", "special"),
    ("-cnv", "conversation"),
    ("-if", "interactive-first"),
    ("-rea", "reasoning"),
    ("-nr", "no-repack"),
];

/// Flags that cannot change the output: without a value, with one, and with an optional on, off or auto.
const IGNORED: [&str; 3] = [
    "--mlock --mmap --no-mmap --warmup --no-warmup --simple-io --jinja --no-jinja -no-cnv --no-conversation \
     --no-display-prompt --swa-full --perf --no-perf -kvo --kv-offload -nkvo --no-kv-offload --repack \
     --no-host -cmoe --cpu-moe --check-tensors --op-offload --no-op-offload --log-prefix --no-log-prefix \
     --log-timestamps --no-log-timestamps --no-log-jsonl -bs --backend-sampling --no-context-shift --prompt-cache-all \
     --prompt-cache-ro -cb --cont-batching --no-webui --skip-chat-parsing --no-skip-chat-parsing",
    "--numa -tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch -Crb \
     --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --keep -dt --defrag-thold -lm --load-mode -lzm \
     --lazy-mode -ot --override-tensor -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -sm --split-mode -ts --tensor-split -mg \
     --main-gpu -fitt --fit-target -fitc --fit-ctx -lv --verbosity --log-verbosity --spec-draft-type-k -ctkd \
     --cache-type-k-draft --spec-draft-type-v -ctvd --cache-type-v-draft -ptc --print-token-count --prompt-cache",
    "-fa --flash-attn -co --color --log-colors -fit --fit",
];

/// Flags that would change the output or leave a file unwritten, and what to do instead.
const REFUSED: &[(&str, &str)] = &[
    ("--context-shift -gan --grp-attn-n -gaw --grp-attn-w", "runner never drops or regroups context; raise -c"),
    ("--control-vector --control-vector-scaled --control-vector-layer-range", "control vectors are not supported"),
    ("--adaptive-target --adaptive-decay --dynatemp-range --dynatemp-exp", "this sampler is not supported"),
    ("--image --audio --video -mm --mmproj -mmu --mmproj-url", "runner takes only text, and no images or audio"),
    ("--sampler-seq --sampling-seq", "name the stages with --samplers"),
    ("-mu --model-url -dr --docker-repo -cl --cache-list", "use -hf, or download the file and give it with -m"),
    ("--rpc", "runner computes on this machine; spread a batch with --shard"),
    ("-bf --binary-file", "prompts are text; use -f"),
    ("--log-file --log-jsonl", "logs go to stderr; redirect it"),
    ("--completion-bash", "use `runner completions bash`"),
    ("-mli --multiline-input", "end a line with a backslash to go on, or paste several lines"),
    ("--in-prefix-bos", "put the BOS token's text in --in-prefix"),
    (
        "--reasoning-format --reasoning-budget --reasoning-budget-message --reasoning-preserve --no-reasoning-preserve",
        "use --reasoning, or pass the template's own variables with --chat-template-kwargs",
    ),
];

/// The variables that stand for refused flags.
const REFUSED_VARIABLES: &str = "CONTEXT_SHIFT GRP_ATTN_N GRP_ATTN_W MODEL_URL DOCKER_REPO RPC LOG_FILE THINK THINK_BUDGET \
    THINK_BUDGET_MESSAGE REASONING_PRESERVE";

fn lists(list: &str, flag: &str) -> bool {
    list.split_whitespace().any(|listed| listed == flag)
}

pub fn show_short_forms(command: Command) -> Command {
    let show = |argument: Arg| match SHORT_FORMS.iter().find(|(_, long)| argument.get_long() == Some(long)) {
        Some((short, _)) => {
            let help = format!("[{short}] {}", argument.get_help().cloned().unwrap_or_default());
            argument.help(help)
        }
        None => argument,
    };
    command.mut_args(show).mut_subcommands(show_short_forms)
}

/// Rewrites each flag as `--long` or `--long=value`, so that a value is never taken for a flag.
pub fn translate(command: &Command, words: Vec<OsString>) -> Result<Vec<OsString>> {
    let is_on =
        |name: &String| std::env::var(name).is_ok_and(|value| !["", "0", "false", "off"].contains(&value.as_str()));
    if let Some(name) = REFUSED_VARIABLES.split_whitespace().map(|name| format!("LLAMA_ARG_{name}")).find(is_on) {
        return Err(usage(format!("{name} is set, and stands for a flag that runner does not support; unset it")));
    }
    let command = words.get(1).and_then(|name| command.find_subcommand(name)).unwrap_or(command);
    let mut words = words.into_iter().peekable();
    let mut out = Vec::from_iter(words.next());
    // What follows an unknown flag may be its value, and clap's error names the flag itself.
    let mut has_unknown_flag = false;
    while let Some(word) = words.next() {
        let Some(text) = word.to_str().filter(|text| text.starts_with('-') && text.len() > 1) else {
            if command.has_subcommands() && out.len() > 1 && !has_unknown_flag {
                return Err(usage(format!(
                    "{word:?} belongs to no flag; quote a value that has spaces, and write numbers as 0.5"
                )));
            }
            out.push(word);
            continue;
        };
        let (flag, attached) =
            text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(OsString::from(value))));
        let flag = if flag == "--usage" { "--help".into() } else { flag.replace('_', "-") };
        if flag == "--" {
            if let Some(meant) =
                words.peek().and_then(|next| find(command, &format!("--{}", next.to_str()?))?.get_long())
            {
                return Err(usage(format!("there is a space in `-- {meant}`; write --{meant}")));
            }
            out.extend([word].into_iter().chain(words.by_ref()));
        } else if let Some(argument) = find(command, &flag) {
            let long = argument.get_long().expect("every flag has a long name");
            let optional = argument.get_num_args().is_some_and(|count| count.min_values() == 0);
            let takes_next = |next: &OsString| {
                argument.get_action().takes_values() && !(optional && next.as_encoded_bytes().starts_with(b"-"))
            };
            let mut joined = OsString::from(format!("--{long}"));
            if let Some(value) = attached.or_else(|| words.next_if(takes_next)) {
                joined.extend(["=".into(), value]);
                if let Some(scale) = words.next_if(|next| {
                    long == "lora-scaled" && next.to_str().is_some_and(|next| next.parse::<f32>().is_ok())
                }) {
                    joined.extend([":".into(), scale]);
                }
            }
            out.push(joined);
            let takes_several = argument.get_num_args().is_some_and(|count| count.max_values() > 1);
            while let Some(value) = words.next_if(|next| takes_several && !next.as_encoded_bytes().starts_with(b"-")) {
                out.push(OsString::from_iter([format!("--{long}=").into(), value]));
            }
        } else if let Some((_, advice)) = REFUSED.iter().find(|(flags, _)| lists(flags, &flag)) {
            return Err(usage(format!("{flag} is not supported: {advice}")));
        } else if let Some(kind) = IGNORED.iter().position(|flags| lists(flags, &flag)) {
            let is_value = |next: &OsString| match kind {
                1 => {
                    !next.as_encoded_bytes().starts_with(b"-")
                        || next.to_str().is_some_and(|next| next.parse::<i64>().is_ok())
                }
                _ => kind == 2 && next.to_str().is_some_and(|next| lists("on off auto true false 0 1", next)),
            };
            // `--numa` had no value in older versions.
            attached.or_else(|| words.next_if(is_value));
        } else if !flag.starts_with("--") && flag.len() > 2 && flag.as_bytes()[1..3].iter().all(u8::is_ascii_alphabetic)
        {
            // clap would read `-prompt` as `-p rompt`.
            let hint = find(command, &format!("-{flag}")).map_or("see --help".into(), |_| format!("write -{flag}"));
            return Err(usage(format!("there is no flag {flag}; {hint}")));
        } else {
            has_unknown_flag = true;
            out.push(word);
        }
    }
    Ok(out)
}

fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    let long = SHORT_FORMS.iter().find(|(short, _)| *short == flag).map(|(_, long)| *long).or(flag.strip_prefix("--"));
    command.get_arguments().find(|argument| match long {
        Some(long) => {
            argument.get_long() == Some(long)
                || argument.get_all_aliases().is_some_and(|aliases| aliases.contains(&long))
        }
        None => argument.get_short().is_some_and(|short| flag == format!("-{short}")),
    })
}
