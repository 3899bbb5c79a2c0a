fn main() -> std::io::Result<()> {
    swath_abi_generator::build(swath_abi_generator::Abi::Mpich)
}
