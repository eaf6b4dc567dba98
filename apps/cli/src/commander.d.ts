// Infers the types of each command's arguments and options from their definitions.
declare module 'commander' {
  export * from '@commander-js/extra-typings';
}
