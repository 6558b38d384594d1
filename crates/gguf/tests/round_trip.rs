//! What the writer writes, the reader reads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runner_gguf::{Error, Gguf, Metadata, Scalar, TensorInfo, TensorType, Value, Writer, check_header};

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<u32>().prop_map(Value::from),
        any::<i8>().prop_map(|number| Value::Integer(Scalar::I8, number.into())),
        any::<i64>().prop_map(|number| Value::Integer(Scalar::I64, number.into())),
        any::<u64>().prop_map(|number| Value::Integer(Scalar::U64, number.into())),
        any::<bool>().prop_map(Value::from),
        (-1e9f32..1e9).prop_map(Value::from),
        (-1e99..1e99).prop_map(Value::F64),
        ".*".prop_map(Value::String),
        prop::collection::vec(".*", 0..5).prop_map(|items| Value::Strings(items.iter().collect())),
        any::<Vec<i32>>().prop_map(|items| items.as_slice().into()),
    ]
}

fn contents() -> impl Strategy<Value = (Metadata, Vec<TensorInfo>)> {
    let keys = prop::collection::btree_map("[a-z.é]{1,9}", value(), 0..8);
    let tensors = prop::collection::vec((prop::sample::select(TensorType::ALL), 1..4usize, 1..4usize), 0..5);
    (keys, tensors).prop_map(|(keys, tensors)| {
        let mut metadata = Metadata::default();
        for (key, value) in keys {
            metadata.set(key, value);
        }
        let info = |(index, (kind, blocks, rows)): (usize, (TensorType, usize, usize))| TensorInfo {
            name: format!("t{index}"),
            shape: vec![blocks * kind.block().0, rows],
            kind,
        };
        (metadata, tensors.into_iter().enumerate().map(info).collect())
    })
}

fn data(tensor: &TensorInfo) -> Vec<u8> {
    tensor.name.bytes().cycle().take(tensor.byte_size().unwrap()).collect()
}

fn encode(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), metadata, tensors).unwrap();
    for tensor in tensors.iter() {
        writer.tensor(&data(tensor)).unwrap();
    }
    writer.finish().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_back((metadata, tensors) in contents()) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, encode(&metadata, &tensors)).unwrap();
        let read = Gguf::open(file.path()).unwrap();
        prop_assert_eq!(&read.metadata, &metadata);
        prop_assert_eq!(read.tensors().len(), tensors.len());
        for tensor in &tensors {
            let found = read.tensor(&tensor.name).unwrap();
            prop_assert_eq!((&**found, found.data()), (tensor, &data(tensor)[..]));
        }
    }

    #[test]
    fn a_cut_off_file_is_refused((metadata, tensors) in contents(), cut in any::<prop::sample::Index>()) {
        let bytes = encode(&metadata, &tensors);
        // The last 31 bytes may be padding.
        prop_assert!(check_header(&bytes[..cut.index(bytes.len() - 31)]).is_err());
    }
}

#[test]
fn split_files_join_and_a_missing_part_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = |part: u32| folder.path().join(format!("m-{part:05}-of-00002.gguf"));
    let write = |part: u32| {
        let mut metadata = Metadata::default();
        metadata.set("split.count", 2u32);
        metadata.set("split.no", part - 1);
        let tensor = TensorInfo { name: format!("t{part}"), shape: vec![3], kind: TensorType::F32 };
        std::fs::write(path(part), encode(&metadata, &[tensor])).unwrap();
    };
    write(1);
    assert!(Gguf::open(&path(1)).unwrap_err().to_string().contains("m-00002-of-00002.gguf"));
    write(2);
    assert_eq!(Gguf::open(&path(1)).unwrap().tensor("t2").unwrap().data(), b"t2t2t2t2t2t2");
    assert!(matches!(Gguf::open(&path(2)), Err(Error::Split(_))));
}
